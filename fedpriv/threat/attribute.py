"""The attribute question: given the rest of a record, what does one of its columns hold?"""

from dataclasses import dataclass

import numpy as np

from fedpriv.records import Records
from fedpriv.threat.attack import Guess, Question


@dataclass(frozen=True, kw_only=True)
class AttributeQuestion(Question):
    column: str | int
    """A table's column by name, or a feature's number in the flattened record."""
    bins: int = 2
    """A numeric column's answers are this many ranges, about equally common."""
    candidates: int = 10_000
    """The most members to be asked about. As many unseen records come with them."""


@dataclass(frozen=True, kw_only=True, eq=False)
class AttributeChallenge:
    candidates: Records
    """Members and unseen records in random order, with the column's features set to 0."""
    features: slice
    """Where the column lies in a flattened record."""
    auxiliary_answers: np.ndarray
    """The right answer, a number from 0, for each of the view's auxiliary records."""


@dataclass(frozen=True, kw_only=True, eq=False)
class AttributeGuess(Guess):
    answers: np.ndarray
    """One for each candidate, numbered like `auxiliary_answers`."""
