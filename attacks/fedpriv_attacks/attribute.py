"""Attribute inference (Fredrikson et al. 2015; Yeom et al. 2018), by way of membership.

Each possible value is filled into the record, and the one that looks most trained-on is the guess.
"""

from collections.abc import Mapping
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from fedpriv.threat import (
    OBSERVERS,
    Attack,
    AttackOptions,
    Count,
    Index,
    Network,
    NoGuess,
    Observer,
    Records,
    Setting,
    View,
    Watch,
    decoded_model,
    watch_updates,
)
from fedpriv.threat.attribute import AttributeChallenge, AttributeGuess, AttributeQuestion
from fedpriv.threat.membership import losses
from fedpriv_attacks.membership.trajectory import (
    WINDOWS,
    blind_spot,
    check_trajectory,
    trajectory_scores,
)

_MOST_FILLINGS = 16
_FILLINGS_AN_ANSWER = 4
# At full weight, the prior of a skewed column drowns out the model, and hides its leak.
_PRIOR_WEIGHT = 0.3


class AttributeOptions(AttackOptions):
    column: str | Index
    """A table's column by name, or a feature's number from 0."""
    bins: Annotated[int, Field(ge=2, le=_MOST_FILLINGS)] = 2
    """A numeric column is guessed to within one of this many equally common ranges."""
    candidates: Count = 2000
    """The most members to test, with as many unseen records."""


class Attribute(Attack):
    """Infer one column of a record from its other columns, its label and the model."""

    Options = AttributeOptions
    adapts = True
    methods: ClassVar[Mapping[str, tuple[Observer, ...]]] = {
        "trajectory": ("participant", "server"),
        "loss": OBSERVERS,
    }

    def question(self) -> AttributeQuestion:
        return AttributeQuestion(
            column=self.options.column,
            bins=self.options.bins,
            candidates=self.options.candidates,
            watch=watch_updates(self.threat, windows=WINDOWS)
            if self.method == "trajectory"
            else Watch(),
        )

    def check(self, setting: Setting, network: Network) -> None:
        if self.method == "trajectory":
            check_trajectory(network)

    def guess(self, view: View, challenge: AttributeChallenge) -> AttributeGuess | NoGuess:
        values, answers, chances = _fillings(view.auxiliary, challenge)
        candidates = challenge.candidates
        x = np.tile(candidates.x.reshape(1, len(candidates), -1), (len(values), 1, 1))
        x[:, :, challenge.features] = values[:, None]
        targets = np.concatenate([candidates.y] * len(values))
        filled = Records(x.reshape(-1, *candidates.x.shape[1:]), targets)
        evidence = trajectory_scores(view, filled) if self.method == "trajectory" else None
        doubt = None
        if evidence is None:
            doubt = blind_spot(view) if self.method == "trajectory" else None
            view.network.load(decoded_model(view, view.final))
            evidence = -losses(view.network, filled).reshape(len(values), -1)
        else:
            evidence = evidence.reshape(len(values), -1)
            evidence /= max((evidence - evidence.mean(axis=0)).std(), 1e-30)
        if not np.isfinite(evidence).all():
            return NoGuess("The model's outputs are not finite. Lower training.learning_rate.")
        best = (evidence + _PRIOR_WEIGHT * np.log(chances)[:, None]).argmax(axis=0)
        return AttributeGuess(answers=answers[best], doubt=doubt)


def _fillings(
    auxiliary: Records, challenge: AttributeChallenge
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Values to try, spread over the commonest answers; the answer and the chance of each."""
    known = auxiliary.x.reshape(len(auxiliary), -1)[:, challenge.features]
    counts = np.bincount(challenge.auxiliary_answers)
    commonest = np.argsort(-counts, kind="stable")[: min(_MOST_FILLINGS, np.count_nonzero(counts))]
    each = min(_FILLINGS_AN_ANSWER, _MOST_FILLINGS // len(commonest))
    values, answers, chances = [], [], []
    for answer in commonest:
        seen = known[challenge.auxiliary_answers == answer]
        spread = np.argsort(seen[:, 0])[((np.arange(each) + 0.5) / each * len(seen)).astype(int)]
        for value, repeats in zip(
            *np.unique(seen[spread], axis=0, return_counts=True), strict=True
        ):
            values.append(value)
            answers.append(answer)
            chances.append(repeats / each * len(seen) / len(known))
    return np.array(values), np.array(answers), np.array(chances)
