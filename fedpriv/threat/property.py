"""The property question: does this client's data have a property unrelated to the label?"""

from dataclasses import dataclass

import numpy as np

from fedpriv.records import Records
from fedpriv.threat.attack import Guess, Question


@dataclass(frozen=True, kw_only=True)
class PropertyQuestion(Question):
    column: str | None = None
    """The table's column that holds the property. Without one, a fixed pattern is planted."""
    value: str | None = None
    """The category that is the property. A numeric column's is a value above the median."""
    strength: float = 0.25
    """The planted pattern's size, in deviations of the features."""
    share: float = 0.5
    """The share of a holder's records that have the property."""
    copies: int | None = None
    """How many copies of the federation to train. `guess` is called once for each."""
    auxiliary: int = 1000
    """The most examples to be given of each kind."""
    uses_final_model: bool = True
    """If not, a copy may stop after the last round that is watched."""


@dataclass(frozen=True, kw_only=True, eq=False)
class PropertyChallenge:
    clients: tuple[int, ...]
    """The clients to decide on."""
    with_property: Records
    """Records like a holder's: `share` of them have the property. No client trained on them."""
    without_property: Records
    """Records with the same labels, none of which has the property."""


@dataclass(frozen=True, kw_only=True, eq=False)
class PropertyGuess(Guess):
    scores: np.ndarray
    """One for each client asked about; higher means holder. The scores of all copies are ranked
    together, so they need a common scale."""
