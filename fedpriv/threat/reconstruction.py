"""The reconstruction question: what are the victim's training records?"""

from dataclasses import dataclass

import numpy as np

from fedpriv.threat.attack import Question


@dataclass(frozen=True, kw_only=True)
class ReconstructionQuestion(Question):
    """It needs nothing but what to watch."""


@dataclass(frozen=True, kw_only=True)
class ReconstructionChallenge:
    most_guesses: int
    """One for each record that the observed updates may hold. Later guesses are ignored."""


@dataclass(frozen=True, kw_only=True, eq=False)
class ReconstructionGuess:
    records: np.ndarray
    """One or more guesses, each of the shape of a record, the surest first."""
    labels: np.ndarray | None = None
    """A class number for each."""
    notes: tuple[str, ...] = ()
    """Caveats for the report."""
    shortfall: str | None = None
    """Why the updates may hold more than the attack got out. It rules out `not_detected`."""
