"""The audit of the participant's ε: canary clients join the federation."""

import numpy as np

from fedpriv.judge.audit.game import SpikeGame
from fedpriv.judge.game import Finding, Laboratory, Variation
from fedpriv.mechanisms import Upload
from fedpriv.threat.audit import SpikeChallenge


class ClientAuditGame(SpikeGame):
    unit = "participant"
    per_victim = False

    def play(self, laboratory: Laboratory) -> list[Finding]:
        case, spikes = self.case, self.spikes
        setting, real = case.setting, len(case.split.rows)
        heads = self.flip(len(spikes.coordinates))
        # Only noise at the server hides who uploads, and not from the server. Everywhere else
        # the guarantee is about what a client holds, so the coin replaces one update by another.
        signed = setting.observer == "server" or not setting.privacy.server_adds_noise
        heights = np.where(heads | (not signed), spikes.height, -spikes.height).astype(np.float32)
        coordinates = spikes.coordinates.astype(np.int32)
        variation = Variation(
            purpose="audit of a participant",
            # A canary client never reads its one record, which gives it a weight in the mean.
            rows=[*case.split.rows, *[case.split.rows[0][:1]] * len(heads)],
            fixed_updates={
                real + i: Upload(heights[i : i + 1], coordinates[i : i + 1], case.network.size)
                for i in range(len(heads))
            },
            absent=frozenset(() if signed else (real + np.flatnonzero(~heads)).tolist()),
        )
        outcome, view = self.observe(laboratory, variation)
        guess = case.attack.guess(view, SpikeChallenge(spikes=spikes, signed=signed))
        return self.judge(guess, heads, outcome, laboratory)
