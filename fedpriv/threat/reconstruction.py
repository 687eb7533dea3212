"""The reconstruction question: what are the victim's training records?"""

from dataclasses import dataclass

import numpy as np

from fedpriv.threat.attack import Guess, Question


@dataclass(frozen=True, kw_only=True)
class ReconstructionQuestion(Question):
    auxiliary: int = 0
    """The most auxiliary records to be given. There may be fewer, or none."""


@dataclass(frozen=True, kw_only=True)
class ReconstructionChallenge:
    most_guesses: int
    """One for each record that the observed updates may hold. Later guesses are ignored."""


@dataclass(frozen=True, kw_only=True, eq=False)
class ReconstructionGuess(Guess):
    records: np.ndarray
    """One or more guesses, each of the shape of a record, the surest first."""
    labels: np.ndarray | None = None
    """A target for each: for a classifier, a class number."""
    shortfall: str | None = None
    """Another name for `doubt`: why the updates may hold more than the attack got out."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "doubt", self.doubt or self.shortfall)
