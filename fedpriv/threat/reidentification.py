"""The reidentification question: whose uploads are these, given other records of theirs?"""

from dataclasses import dataclass

import numpy as np

from fedpriv.records import Records
from fedpriv.threat.attack import Guess, Question


@dataclass(frozen=True, kw_only=True)
class ReidentificationQuestion(Question):
    known_records: int = 200
    """The most records to be given of each owner."""


@dataclass(frozen=True, kw_only=True, eq=False)
class ReidentificationChallenge:
    senders: tuple[int, ...]
    """Client numbers, as in the sightings. Each is a pseudonym of exactly one candidate."""
    candidates: tuple[Records, ...]
    """Equally many records of each owner, in random order. No client trained on any of them."""


@dataclass(frozen=True, kw_only=True, eq=False)
class ReidentificationGuess(Guess):
    scores: np.ndarray
    """Senders × candidates. The highest of a row names that sender; a tie shares the credit."""
