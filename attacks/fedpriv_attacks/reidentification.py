"""Link each sender's uploads to an owner, by the gradients of that owner's other records."""

from typing import Annotated

import numpy as np
from pydantic import Field
from scipy import special

from fedpriv.threat import Attack, NoGuess, View
from fedpriv.threat.reidentification import (
    ReidentificationChallenge,
    ReidentificationGuess,
    ReidentificationQuestion,
)
from fedpriv_attacks.fingerprints import Likeness, WatchOptions, likeness

_BALANCING_STEPS = 50
_RIDGE = 0.3


class ReidentificationOptions(WatchOptions):
    known_records: Annotated[int, Field(ge=1)] = 200
    """The most records that the attacker knows of each owner."""


class Reidentification(Attack):
    """Whose uploads are these, given other records of theirs?"""

    Options = ReidentificationOptions
    observers = ("server",)
    adapts = True

    def question(self) -> ReidentificationQuestion:
        return ReidentificationQuestion(
            watch=self.options.watch(self.observer), known_records=self.options.known_records
        )

    def guess(
        self, view: View, challenge: ReidentificationChallenge
    ) -> ReidentificationGuess | NoGuess:
        found = likeness(view, challenge.candidates)
        if isinstance(found, NoGuess):
            return found
        scores = _by_sender(found, challenge.senders)
        # Each owner is behind one sender only. Sinkhorn's balancing gives the odds under that rule.
        for _ in range(_BALANCING_STEPS):
            scores = special.log_softmax(special.log_softmax(scores, axis=0), axis=1)
        return ReidentificationGuess(scores=scores)


def _by_sender(found: Likeness, senders: tuple[int, ...]) -> np.ndarray:
    """Each sender's evidence. From sums, it is the regression on who was in each cohort."""
    evidence = found.log_odds()
    present = np.array([np.isin(senders, source) for source in found.sources], dtype=np.float64)
    if all(len(source) == 1 for source in found.sources):
        return present.T @ evidence
    present -= present.mean(axis=0)
    products = present.T @ present
    ridge = _RIDGE * max(products.diagonal().mean(), 1) * np.eye(len(senders))
    return np.linalg.solve(products + ridge, present.T @ evidence)
