"""Judge attribute inference by its gain on members over the same guess on unseen records."""

import math
from collections.abc import Sequence

import numpy as np

from fedpriv.data.dataset import Dataset, Reserve
from fedpriv.errors import InputError, suggestion
from fedpriv.judge import statistics
from fedpriv.judge.case import Case
from fedpriv.judge.caveats import with_updates_caveat
from fedpriv.judge.copies import unit_of
from fedpriv.judge.finding import Finding
from fedpriv.judge.game import Game
from fedpriv.judge.guesses import validated
from fedpriv.judge.membership.candidates import (
    draw_candidates,
    mean_by_person,
    people_of,
    reserve_for,
)
from fedpriv.judge.membership.pooling import count_members, joined, pooling_of
from fedpriv.judge.runs import Runs
from fedpriv.records import Column, Records
from fedpriv.scenario.schema import Level, PartitionConfig
from fedpriv.threat import NoGuess
from fedpriv.threat.attribute import AttributeChallenge, AttributeGuess, AttributeQuestion

_AUXILIARY = 500
_LEAST_AUXILIARY = 10


class AttributeGame(Game):
    can_pool = True

    def __init__(self, case: Case, question: AttributeQuestion) -> None:
        super().__init__(case, question)
        self._column = _find_column(case.dataset, question.column)
        self._candidates = drawn = draw_candidates(
            case,
            most=question.candidates,
            auxiliary=_AUXILIARY,
            least_auxiliary=_LEAST_AUXILIARY,
            **pooling_of(case),
        )
        known, asked = (self._features(rows) for rows in (drawn.auxiliary, drawn.rows))
        self._known_answers = _answers(self._column, known, known, question.bins)
        self._truth = _answers(self._column, asked, known, question.bins)
        if np.ptp(self._known_answers) == 0:
            raise InputError(
                f"column: {self._column.name} has one value in all {len(known)} auxiliary "
                "records, so there is nothing to infer. Choose a column that varies."
            )

    @classmethod
    def reserve(
        cls, question: AttributeQuestion, dataset: Dataset, partition: PartitionConfig
    ) -> Reserve:
        return reserve_for(dataset, partition, most=question.candidates, auxiliary=_AUXILIARY)

    def levels(self) -> dict[str, Level]:
        return {"": "record"}

    def play(self, runs: Runs) -> list[Finding]:
        case, drawn, records = self.case, self._candidates, self.case.dataset.records
        features = slice(self._column.start, self._column.stop)
        blanked = records.x[drawn.rows].reshape(len(drawn.rows), -1)
        blanked[:, features] = 0
        challenge = AttributeChallenge(
            candidates=Records(blanked.reshape(-1, *records.x.shape[1:]), records.y[drawn.rows]),
            features=features,
            auxiliary_answers=self._known_answers.copy(),
        )
        view = case.view(runs.honest, self.watch(), records.take(drawn.auxiliary))
        answer = case.attack.guess(view, challenge)
        guess = validated(case, answer, AttributeGuess, "answers", drawn.rows.shape, np.int64)
        if isinstance(guess, NoGuess):
            return [Finding.failed("record", "gain", guess)]
        answers = guess.answers
        finding = self._score(drawn.rows, drawn.member, answers, self._truth, runs, case.confidence)
        if np.ptp(answers) == 0:
            note = "The attack gave one answer for every record, so it measured nothing."
            finding = finding.doubted(note)
        return [with_updates_caveat(finding.with_caveats_of(guess), case, self.watch())]

    def _features(self, rows: np.ndarray) -> np.ndarray:
        x = self.case.dataset.records.x
        return x.reshape(len(x), -1)[rows, self._column.start : self._column.stop]

    @property
    def members(self) -> int:
        return count_members(self.case, self._candidates)

    def pool(self, findings: Sequence[Finding], runs: Runs) -> Finding:
        rows, member, answers, truth = (
            joined(findings, "guesses", column) for column in ("record", "member", "guess", "truth")
        )
        return self._score(rows, member > 0, answers, truth, runs, 0.95)

    def _score(
        self,
        rows: np.ndarray,
        is_member: np.ndarray,
        answers: np.ndarray,
        truth: np.ndarray,
        runs: Runs,
        confidence: float,
    ) -> Finding:
        case, ledger = self.case, runs.honest.ledger
        people = people_of(case.dataset, rows)
        right = mean_by_person(people, answers == truth)
        member = mean_by_person(people, is_member) > 0
        members, unseen = (
            statistics.proportion(float(side.sum()), len(side), confidence)
            for side in (right[member], right[~member])
        )
        widened = statistics.with_control(members, unseen)
        gain = statistics.Estimate(
            *(value - unseen.score for value in (widened.score, *widened.interval))
        )
        commonest = np.bincount(self._known_answers).argmax()
        curve = ledger.curve(unit_of(case), case.setting.observer)
        return Finding(
            level="record",
            metric="gain",
            verdict=statistics.verdict_for(gain, 0.0),
            summary=(
                f"Knowing the rest of a record, the attack gets {self._column.name} right for "
                f"{members.score:.1%} of the victim's records and {unseen.score:.1%} of unseen "
                "ones. Only the difference comes from having been trained on."
            ),
            score=gain.score,
            interval=gain.interval,
            chance=0.0,
            metrics={
                "gain": gain.score,
                "member_accuracy": members.score,
                "unseen_accuracy": unseen.score,
                "commonest_answer_accuracy": float(np.mean(truth == commonest)),
            },
            bound=None if curve is None else float(curve.max_advantage),
            files={
                "guesses": {
                    "record": rows,
                    "unit": people,
                    "member": is_member.astype(int),
                    "guess": answers,
                    "truth": truth,
                }
            },
        )


def _find_column(dataset: Dataset, column: str | int) -> Column:
    """A feature's number stands for its whole column, whose other features would give it away."""
    if dataset.task.reads_text:
        raise InputError(
            "name: attribute asks for a column's value, and a text has no columns. Use membership."
        )
    size = math.prod(dataset.input_shape)
    if isinstance(column, int):
        if not 0 <= column < size:
            raise InputError(
                f"column: there is no feature {column}. Choose a number from 0 to {size - 1}."
            )
        alone = Column(name=f"feature {column}", kind="numeric", start=column, stop=column + 1)
        return next((each for each in dataset.columns if each.start <= column < each.stop), alone)
    if not dataset.columns:
        raise InputError(
            f"column: the data have no named columns. Give a feature's number, 0 to {size - 1}."
        )
    from fedpriv.data.tables.sheet import column_key  # only tables need pyarrow

    for each in dataset.columns:
        if column_key(each.name) == column_key(column):
            return each
    names = [each.name for each in dataset.columns]
    raise InputError(f"column: {column!r} is not among the features. {suggestion(column, names)}")


def _answers(column: Column, features: np.ndarray, known: np.ndarray, bins: int) -> np.ndarray:
    """Each record's category or range. A missing value is an answer of its own, the last.

    The ranges are cut on the auxiliary records, so that they say nothing about the candidates.
    """
    if column.kind == "categorical":
        return features.argmax(axis=1)
    values = known[~known[:, 1:].any(axis=1), 0]
    edges = np.unique(values)[:-1]
    if len(edges) >= bins:
        cuts = np.quantile(values, np.arange(1, bins) / bins, method="lower")
        edges = np.unique(np.minimum(cuts, edges[-1]))
    missing = features[:, 1:].any(axis=1)
    return np.where(missing, len(edges) + 1, np.searchsorted(edges, features[:, 0]))
