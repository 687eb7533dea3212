"""Judge property inference on copies of the federation, where chance picks who has the property.

A client's labels and record count are the same either way, so neither can stand in for it.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fedpriv.cores import available_cores, parallel_map
from fedpriv.data.dataset import Dataset, Reserve
from fedpriv.errors import InputError
from fedpriv.judge.case import Case
from fedpriv.judge.finding import Finding
from fedpriv.judge.game import Game
from fedpriv.judge.guesses import validated
from fedpriv.judge.participants.scoring import (
    auc_bound,
    ranking_finding,
    unseen_caveat,
    with_caveats,
)
from fedpriv.judge.property.first_rounds import rounds_to_train, stopped_after
from fedpriv.judge.property.traits import trait_for
from fedpriv.judge.runs import Runs
from fedpriv.judge.spare_rows import SpareRows
from fedpriv.records import Records
from fedpriv.scenario.schema import Level, PartitionConfig
from fedpriv.threat import NoGuess, Watch
from fedpriv.threat.property import PropertyChallenge, PropertyGuess, PropertyQuestion

_TRIALS = 100
_MOST_COPIES = 24
_LEAST_AUXILIARY = 16
_OWNER_SHARE = 0.25


@dataclass(frozen=True)
class _Answer:
    guess: PropertyGuess | NoGuess
    bound: float | None


class PropertyGame(Game):
    per_victim = False

    def __init__(self, case: Case, question: PropertyQuestion) -> None:
        super().__init__(case, question)
        self._trait = trait_for(case, question)
        self._auxiliary = SpareRows(case).auxiliary(most=question.auxiliary, least=_LEAST_AUXILIARY)
        setting, stream = case.setting, case.streams.numpy("holders")
        others = sorted(set(range(len(case.split.rows))) - set(setting.attackers))
        if not others:
            raise InputError("needs a client that is no attacker. Use more clients.")
        # An observer of sums cannot tell clients apart, so each copy tests only one on them.
        width = len(others) if setting.sees_each_upload else 1
        copies = question.copies or min(math.ceil(_TRIALS / width), _MOST_COPIES)
        if copies * width < 2:
            raise InputError("copies: one copy tests only one client here. Use at least 2.")
        self._asked = np.array([np.sort(stream.permutation(others)[:width]) for _ in range(copies)])
        self._holds = stream.permutation(copies * width).reshape(copies, width) % 2 == 1
        self._rounds = rounds_to_train(setting, question)

    @classmethod
    def reserve(
        cls, question: PropertyQuestion, dataset: Dataset, partition: PartitionConfig
    ) -> Reserve:
        records = min(question.auxiliary, len(dataset.train_rows) // 4)
        return Reserve(records=records, share_of_each_owner=_OWNER_SHARE, non_members=0)

    def levels(self) -> dict[str, Level]:
        return {"": "participant"}

    def watch(self) -> Watch:
        return Watch()

    def play(self, runs: Runs) -> list[Finding]:
        copies, width = self._asked.shape
        # The copies share their initial weights and the attacker's examples, and so one cache.
        # The first copy fills it before the workers start, so that none of them has to.
        cache: dict[str, Any] = {}
        first = [self._ask(runs, 0, cache)] if copies > 2 * available_cores() else []
        rest = range(len(first), copies)
        answers = first + parallel_map(lambda copy: self._ask(runs, copy, cache), rest)
        guesses = []
        for answer in answers:
            if isinstance(answer.guess, NoGuess):
                return [Finding.failed("participant", "auc", answer.guess)]
            guesses.append(answer.guess)
        scores, holds = np.concatenate([guess.scores for guess in guesses]), self._holds.ravel()
        bounds = [answer.bound for answer in answers if answer.bound is not None]
        finding = ranking_finding(
            self.case,
            scores,
            holds,
            f"a client whose records have {self._trait.description} above one without",
            max(bounds) if len(bounds) == copies else None,
        )
        design = (
            f"Measured on {copies:,} {'copy' if copies == 1 else 'copies'} of the federation, "
            f"testing {'one random client' if width == 1 else f'all {width:,} clients'} in each. "
            f"A random half of those have the property, in {self.question.share:.0%} of their "
            "records. The result holds for this property only."
        )
        if self._rounds < self.case.setting.rounds:
            design += (
                f" The copies stop after round {self._rounds:,}, the last that the attack watches, "
                f"and have the noise of the whole run of {self.case.setting.rounds:,} rounds."
            )
        table = {
            "record": np.arange(len(scores)),
            "member": holds.astype(np.int64),
            "score": scores,
            "copy": np.repeat(np.arange(copies), width),
            "client": self._asked.ravel(),
        }
        finding = replace(
            finding,
            notes=[*finding.notes, design],
            metrics={**finding.metrics, "trials": float(len(scores)), "copies": float(copies)},
            files={"scores": table},
        ).with_caveats_of(*guesses)
        return [
            with_caveats(finding, self.case).doubted(unseen_caveat(self.case, self.question.watch))
        ]

    def _ask(self, runs: Runs, copy: int, cache: dict[str, Any]) -> _Answer:
        case, share, auxiliary = self.case, self.question.share, self._auxiliary
        stream = case.streams.numpy("property", copy)
        held = [case.dataset.records.take(rows) for rows in case.split.rows]
        donors = np.concatenate(case.split.rows)
        for client, holds in zip(self._asked[copy], self._holds[copy], strict=True):
            held[client] = self._trait.dealt(case.split.rows[client], share * holds, donors, stream)
        rows = np.split(np.arange(len(donors)), np.cumsum(case.split.sizes)[:-1])
        # Each record takes the person of the one whose place it has.
        records = Records.join(*held).about(case.dataset.unit[donors])
        experiment = case.copy(f"property {copy + 1}").with_clients(rows, records)
        outcome = runs.train(
            stopped_after(experiment, self._rounds), case.setting, self.question.watch
        )
        # The same examples for every copy, so that the copies' scores can be compared.
        stream = case.streams.numpy("property", "examples")
        challenge = PropertyChallenge(
            clients=tuple(self._asked[copy].tolist()),
            with_property=self._trait.dealt(auxiliary, share, auxiliary, stream),
            without_property=self._trait.dealt(auxiliary, 0, auxiliary, stream),
        )
        view = replace(case.view(outcome, self.question.watch), cache=cache)
        if self._rounds < case.setting.rounds:
            # The copy has no final model, and the observer may never see the one where it stopped.
            view = replace(view, network=case.network.clone(), final=view.initial.copy())
        with case.attack_streams.as_global("copy", copy):
            guess = case.attack.guess(view, challenge)
        return _Answer(
            validated(case, guess, PropertyGuess, "scores", (len(challenge.clients),)),
            auc_bound(case, outcome.ledger, replacements=2),
        )
