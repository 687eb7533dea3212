"""Audits of the ε of a record, or of a person: canaries join the victim's records."""

from dataclasses import replace

import numpy as np

from fedpriv.data.dataset import Dataset, Reserve
from fedpriv.errors import InputError
from fedpriv.judge.audit.game import AuditGame, SpikeGame
from fedpriv.judge.case import Case
from fedpriv.judge.finding import Finding
from fedpriv.judge.runs import Runs
from fedpriv.judge.spare_rows import SpareRows
from fedpriv.mechanisms import GradientCanaries
from fedpriv.records import Records
from fedpriv.scenario.schema import PartitionConfig
from fedpriv.threat.audit import InputAuditQuestion, InputChallenge, SpikeChallenge

_FEWEST_INPUTS = 20
_COPIES_A_PERSON = 4  # so that a clip of each record, in place of each person, lets more through


class GradientAuditGame(SpikeGame):
    unit = "record"

    def play(self, runs: Runs) -> list[Finding]:
        victim, spikes = self.case.setting.victim or 0, self.spikes
        heads = self.flip(len(spikes.coordinates))
        included = spikes.coordinates[heads, None]
        # Under DP-SGD the canaries are not counted among the victim's records, so its sample
        # rate, steps, noise and ε stay the same. Plain training needs more steps to reach them.
        sampled = self.case.setting.victim_recipe.dp_sgd is not None
        canaries = GradientCanaries(
            coordinates=included,
            values=np.full(included.shape, spikes.height, dtype=np.float32),
            counted=0 if sampled else len(heads) // 2,
        )
        planted = replace(self.case.copy("audit of a record"), gradient_canaries={victim: canaries})
        outcome, view = self.observe(runs, planted)
        guess = self.case.attack.guess(view, SpikeChallenge(spikes=spikes, signed=False))
        return self.judge(guess, heads, outcome, runs)


class InputAuditGame(AuditGame):
    unit = "record"

    def __init__(self, case: Case, question: InputAuditQuestion) -> None:
        super().__init__(case, question)
        least = question.canaries if question.exact else _FEWEST_INPUTS
        rows = SpareRows(case).auxiliary(most=question.canaries, least=least)
        originals = case.dataset.records.take(rows)
        self._canaries = question.plant(case.setting, originals, case.attack_streams.child("audit"))
        if self._canaries.x.shape != originals.x.shape:
            raise InputError("plant() must return one canary of the same shape for each record.")

    @classmethod
    def reserve(
        cls, question: InputAuditQuestion, dataset: Dataset, partition: PartitionConfig
    ) -> Reserve:
        return Reserve(records=question.canaries, share_of_each_owner=0.1, non_members=0)

    def play(self, runs: Runs) -> list[Finding]:
        case, canaries = self.case, self._canaries
        heads = self.flip(len(canaries))
        rows, victim = list(case.split.rows), case.setting.victim or 0
        added = len(case.dataset.records) + np.flatnonzero(heads)
        records, watch = Records.join(case.dataset.records, canaries), self.question.watch
        if self.audited == "person":
            added, person = np.repeat(added, _COPIES_A_PERSON), case.dataset.unit
            records = records.about(np.append(person, person.max() + 1 + np.arange(len(canaries))))
        rows[victim] = np.append(rows[victim], added)
        planted = case.copy("audit of a record by its input").with_clients(rows, records)
        outcome = runs.train(planted, case.setting, watch)
        challenge = InputChallenge(canaries=canaries)
        # The victim's size in the copy would tell the attack how many coins fell heads.
        view = case.view(outcome, watch, hide_sizes=True)
        guess = case.attack.guess(view, challenge)
        return self.judge(guess, heads, outcome, runs)
