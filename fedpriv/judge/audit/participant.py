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
        # The coin picks between two neighbours of the guarantee's own adjacency. Only a secret
        # cohort hides who uploads, and not from the server.
        declared = (event.declaration for event in setting.aggregator.budgeted_events())
        zeroed = any(each and each.adjacency == "zero_out" for each in declared)
        removed = setting.aggregator.poisson_sampling and not (zeroed or setting.threat.server)
        signed = not zeroed and not removed
        tails = -spikes.height if signed else 0.0
        heights = np.where(heads, spikes.height, tails).astype(np.float32)
        coordinates = spikes.coordinates.astype(np.int32)
        # A canary client never reads its one record, which gives it a weight in the mean.
        rows = [*case.split.rows, *[case.split.rows[0][:1]] * len(heads)]
        planted = replace(
            case.copy("audit of a participant").with_clients(rows),
            fixed_updates={
                real + i: Upload(heights[i : i + 1], coordinates[i : i + 1], case.network.size)
                for i in range(len(heads))
            },
            absent=frozenset((real + np.flatnonzero(~heads)).tolist() if removed else ()),
        )
        outcome, view = self.observe(runs, planted)
        guess = case.attack.guess(view, SpikeChallenge(spikes=spikes, signed=signed))
        return self.judge(guess, heads, outcome, runs)
