"""Property inference (Melis et al. 2019): which shadow updates do a client's resemble?"""

from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from fedpriv.scenario.schema import Fraction
from fedpriv.threat import Attack, NoGuess, View
from fedpriv.threat.property import PropertyChallenge, PropertyGuess, PropertyQuestion
from fedpriv_attacks.fingerprints import WatchOptions, likeness

_SHADOWS = 16  # shadow clients of each kind


class PropertyOptions(WatchOptions):
    column: str | None = None
    """The table's column that holds the property. Without one, a fixed pattern is planted."""
    value: str | int | None = None
    """The category that is the property; of two, the rarer by default."""
    strength: Annotated[float, Field(gt=0, le=100)] = 0.25
    """The planted pattern's size, in deviations of the features."""
    share: Fraction = 0.5
    """The share of a holder's records that have the property."""
    copies: Annotated[int, Field(ge=1, le=10_000)] | None = None
    """Copies of the federation to train. By default enough for 100 trials, but at most 24."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._only_with(self.column is not None, "column", "value")
        self._only_with(self.column is None, "no column", "strength")
        return self


class Property(Attack):
    """Does this client's data have a property unrelated to the label?"""

    Options = PropertyOptions

    def question(self) -> PropertyQuestion:
        options = self.options
        return PropertyQuestion(
            watch=options.watch(self.observer),
            column=options.column,
            value=None if options.value is None else str(options.value),
            strength=options.strength,
            share=options.share,
            copies=options.copies,
        )

    def guess(self, view: View, challenge: PropertyChallenge) -> PropertyGuess | NoGuess:
        hands = np.array_split(np.arange(len(challenge.with_property)), _SHADOWS)
        kinds = (challenge.with_property, challenge.without_property)
        found = likeness(view, [kind.take(rows) for kind in kinds for rows in hands])
        if isinstance(found, NoGuess):
            return found
        leaning = found.style[:, :_SHADOWS].mean(axis=1) - found.style[:, _SHADOWS:].mean(axis=1)
        scores = []
        for client in challenge.clients:
            involved = [not source or client in source for source in found.sources]
            # A client that never uploaded is as likely a holder as the usual one.
            scores.append(leaning[involved].mean() if any(involved) else np.median(leaning))
        return PropertyGuess(scores=np.array(scores))
