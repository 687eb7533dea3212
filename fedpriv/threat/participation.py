"""The participation question: did this owner take part, given other records of theirs?"""

from dataclasses import dataclass

import numpy as np

from fedpriv.records import Records
from fedpriv.threat.attack import Guess, Question


@dataclass(frozen=True, kw_only=True)
class ParticipationQuestion(Question):
    known_records: int = 200
    """The most records to be given of each owner."""
    outsiders: int = 400
    """The most owners to be asked about who did not take part."""


@dataclass(frozen=True, kw_only=True, eq=False)
class ParticipationChallenge:
    candidates: tuple[Records, ...]
    """Equally many records of each owner, in random order. No client trained on any of them."""


@dataclass(frozen=True, kw_only=True, eq=False)
class ParticipationGuess(Guess):
    scores: np.ndarray
    """One for each candidate; higher means that the owner took part."""
