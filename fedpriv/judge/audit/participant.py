"""The audit of the participant's ε: canary clients join the federation."""

from dataclasses import replace

import numpy as np

from fedpriv.judge.audit.game import SpikeGame
from fedpriv.judge.finding import Finding
from fedpriv.judge.runs import Runs
from fedpriv.mechanisms import Upload
from fedpriv.threat.audit import SpikeChallenge


class ClientAuditGame(SpikeGame):
    unit = "participant"
    per_victim = False

    def play(self, runs: Runs) -> list[Finding]:
        case, spikes = self.case, self.spikes
        setting, real = case.setting, len(case.split.rows)
        heads = self.flip(len(spikes.coordinates))
        # Only a secret cohort hides who uploads, and not from the server. Everywhere else
        # the guarantee is about what a client holds, so the coin replaces one update by another.
        signed = setting.threat.server or not setting.aggregator.poisson_sampling
        heights = np.where(heads | (not signed), spikes.height, -spikes.height).astype(np.float32)
        coordinates = spikes.coordinates.astype(np.int32)
        # A canary client never reads its one record, which gives it a weight in the mean.
        rows = [*case.split.rows, *[case.split.rows[0][:1]] * len(heads)]
        planted = replace(
            case.copy("audit of a participant").with_clients(rows),
            fixed_updates={
                real + i: Upload(heights[i : i + 1], coordinates[i : i + 1], case.network.size)
                for i in range(len(heads))
            },
            absent=frozenset(() if signed else (real + np.flatnonzero(~heads)).tolist()),
        )
        outcome, view = self.observe(runs, planted)
        guess = case.attack.guess(view, SpikeChallenge(spikes=spikes, signed=signed))
        return self.judge(guess, heads, outcome, runs)
