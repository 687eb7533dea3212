"""What all audits share: a coin for each canary, and a copy of the federation to plant them in."""

from dataclasses import replace
from typing import ClassVar, Literal

import numpy as np

from fedpriv.accounting import format_epsilon
from fedpriv.errors import InputError
from fedpriv.federation.experiment import Experiment
from fedpriv.judge.audit.scoring import METRIC, audit_finding
from fedpriv.judge.case import Case
from fedpriv.judge.finding import Finding
from fedpriv.judge.game import Game
from fedpriv.judge.guesses import validated
from fedpriv.judge.runs import Runs
from fedpriv.recording import Projection, Recording
from fedpriv.scenario.schema import Level, Unit
from fedpriv.threat import NoGuess, View, Watch
from fedpriv.threat.audit import AuditGuess, SpikeQuestion

_PROBE_RECORDS = 256
_MOST_VALUES_KEPT = 200_000_000


class AuditGame(Game):
    """An audit trains its own copy of the federation, and tests that copy's ledger."""

    unit: ClassVar[Literal["record", "participant"]]

    @property
    def audited(self) -> Unit:
        """Whose guarantee is tested. Where DP-SGD clips persons, each canary is a person."""
        clips_persons = self.case.setting.privacy.clips_persons
        return "person" if self.unit == "record" and clips_persons else self.unit

    def levels(self) -> dict[str, Level]:
        return {"": self.unit}

    def watch(self) -> Watch:
        return Watch()

    def flip(self, canaries: int) -> np.ndarray:
        return self.case.streams.numpy("audit coins", self.unit).random(canaries) < 0.5

    def judge(
        self, answer: object, heads: np.ndarray, outcome: Recording, runs: Runs
    ) -> list[Finding]:
        guess = validated(self.case, answer, AuditGuess, "scores", heads.shape)
        if isinstance(guess, NoGuess):
            return [Finding.failed(self.unit, METRIC, guess)]
        proved, honest = (
            each.ledger.guarantee(self.audited, self.case.setting.observer)
            for each in (outcome, runs.honest)
        )
        notes = []
        if proved.epsilon and honest.epsilon and abs(proved.epsilon / honest.epsilon - 1) > 0.01:
            notes.append(
                f"The audited copy has ε = {format_epsilon(proved.epsilon)} and the honest run "
                f"{format_epsilon(honest.epsilon)}, since they took different steps."
            )
        if self.audited == "person" and proved.epsilon:
            alone = outcome.ledger.clients()[self.case.setting.victim or 0].epsilon
            if alone and alone < 0.99 * proved.epsilon:
                notes.append(
                    f"Each canary is a person whom only the victim holds, which costs ε = "
                    f"{format_epsilon(alone)}. The proved ε is that of the person who is worst off."
                )
        finding = audit_finding(
            guess.scores,
            heads,
            proved,
            delta=self.case.setting.privacy.delta,
            claimed=self.question.claimed_epsilon,
            confidence=self.case.confidence,
        )
        return [replace(finding, notes=[*notes, *finding.notes]).with_caveats_of(guess)]


class SpikeGame(AuditGame):
    """An audit whose canaries each have a coordinate, which is all that is kept of a sighting."""

    def __init__(self, case: Case, question: SpikeQuestion) -> None:
        super().__init__(case, question)
        streams = case.attack_streams.child("audit")
        unseen = streams.numpy("probe").permutation(case.dataset.test_rows)[:_PROBE_RECORDS]
        probe = case.dataset.records.take(unseen)
        self.spikes = question.plant(case.setting, case.network.clone(), probe, streams)
        coordinates, size = self.spikes.coordinates, case.network.size
        if len(np.intersect1d(coordinates, np.arange(size))) != max(len(coordinates), 1):
            raise InputError(f"plant() must give each canary its own coordinate below {size}.")
        most = _MOST_VALUES_KEPT // max(case.setting.rounds, 1)
        if len(coordinates) > most:
            raise InputError(
                f"canaries: {len(coordinates):,} are too many to follow for "
                f"{case.setting.rounds:,} rounds. Use at most {most:,}."
            )
        self._projection = Projection(coordinates, size, len(case.setting.client_sizes))

    def observe(self, runs: Runs, planted: Experiment) -> tuple[Recording, View]:
        """Train the copy that has the canaries; give its recording, and the attack's view of it."""
        case, watch = self.case, self.question.watch
        planted = replace(planted, records_decoded=True)
        outcome = runs.train(planted, case.setting, watch, self._projection)
        return outcome, case.view(outcome, watch)
