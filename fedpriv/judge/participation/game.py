"""Judge who took part: clients against owners of the same population who were left out."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedpriv.data.dataset import Dataset, Reserve
from fedpriv.errors import InputError
from fedpriv.judge import statistics
from fedpriv.judge.case import Case
from fedpriv.judge.finding import Finding
from fedpriv.judge.game import Game
from fedpriv.judge.guesses import validated
from fedpriv.judge.low_fpr import low_fpr_rates, tpr_at
from fedpriv.judge.participants.owners import HELD_BACK, draw_owners
from fedpriv.judge.participants.scoring import (
    auc_bound,
    ranking_finding,
    unseen_caveat,
    with_caveats,
    with_class_mix,
)
from fedpriv.judge.runs import Runs
from fedpriv.records import Records
from fedpriv.scenario.schema import Level, PartitionConfig
from fedpriv.threat import NoGuess
from fedpriv.threat.participation import (
    ParticipationChallenge,
    ParticipationGuess,
    ParticipationQuestion,
)

_LEAST_OUTSIDERS = 2


class ParticipationGame(Game):
    per_victim = False

    def __init__(self, case: Case, question: ParticipationQuestion) -> None:
        super().__init__(case, question)
        self._owners = draw_owners(
            case, known_records=question.known_records, outsiders=question.outsiders
        )
        self._took_part = self._owners.clients >= 0
        if (missing := _LEAST_OUTSIDERS - np.sum(~self._took_part)) > 0:
            raise InputError(
                f"needs {_LEAST_OUTSIDERS} owners who do not take part and have as many records "
                f"as a client, and {missing} are missing. Lower partition.clients. With "
                "data.clients every site takes part: use reidentification or property."
            )

    @classmethod
    def reserve(
        cls, question: ParticipationQuestion, dataset: Dataset, partition: PartitionConfig
    ) -> Reserve:
        return Reserve(share_of_each_owner=HELD_BACK, owners=question.outsiders)

    def levels(self) -> dict[str, Level]:
        return {"": "participant"}

    def play(self, runs: Runs) -> list[Finding]:
        case, owners, took_part = self.case, self._owners, self._took_part
        guess = self._ask(runs, owners.records())
        if isinstance(guess, NoGuess):
            return [Finding.failed("participant", "auc", guess)]
        finding = ranking_finding(
            case,
            guess.scores,
            took_part,
            "an owner who took part above one who did not",
            auc_bound(case, runs.honest.ledger, replacements=1),
        )
        inside, outside = guess.scores[took_part], guess.scores[~took_part]
        finding = replace(
            finding,
            notes=[*finding.notes, *owners.notes],
            metrics={
                **finding.metrics,
                "tpr_at_1%_fpr": tpr_at(inside, outside, 0.01),
                "tpr_at_5%_fpr": tpr_at(inside, outside, 0.05),
                "participants": float(len(inside)),
                "non_participants": float(len(outside)),
            },
            rates=low_fpr_rates(inside, outside, case.confidence),
            files={
                "scores": {
                    "record": owners.rows[:, 0],
                    "member": took_part.astype(np.int64),
                    "score": guess.scores,
                    "owner": owners.names,
                }
            },
        )
        if finding.verdict == "leaks":
            finding = with_class_mix(finding, self._control(runs), case)
        finding = with_caveats(finding.with_caveats_of(guess), case)
        return [finding.doubted(unseen_caveat(case, self.watch()))]

    def _control(self, runs: Runs) -> statistics.Estimate | None:
        guess = self._ask(runs, self._owners.label_matched())
        if isinstance(guess, NoGuess):
            return None
        inside, outside = guess.scores[self._took_part], guess.scores[~self._took_part]
        return statistics.auc(inside, outside, self.case.confidence)

    def _ask(self, runs: Runs, candidates: Sequence[Records]) -> ParticipationGuess | NoGuess:
        view = self.case.view(runs.honest, self.watch())
        guess = self.case.attack.guess(view, ParticipationChallenge(candidates=tuple(candidates)))
        return validated(self.case, guess, ParticipationGuess, "scores", (len(candidates),))
