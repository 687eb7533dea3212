"""Property inference (Melis et al. 2019): which shadow updates do a client's resemble?"""

from collections.abc import Mapping
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from fedpriv.threat import Attack, Fraction, NoGuess, View
from fedpriv.threat.property import PropertyChallenge, PropertyGuess, PropertyQuestion
from fedpriv_attacks.fingerprints import WatchOptions, likeness
from fedpriv_attacks.fingerprints.reuse import digest
from fedpriv_attacks.fingerprints.watching import Source
from fedpriv_attacks.property.inputs import input_leaning

_SHADOWS = 16  # shadow clients of each kind
_MOST_TEXTS = 128  # of each kind: each costs a backward pass in every copy
_NO_GAP = 1e-9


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
    adapts = True

    def question(self) -> PropertyQuestion:
        options = self.options
        return PropertyQuestion(
            watch=options.watch(self.observer),
            column=options.column,
            value=None if options.value is None else str(options.value),
            strength=options.strength,
            share=options.share,
            copies=options.copies,
            uses_final_model=False,
        )

    def guess(self, view: View, challenge: PropertyChallenge) -> PropertyGuess | NoGuess:
        examples = np.arange(len(challenge.with_property))
        most = _MOST_TEXTS if view.network.task.reads_text else None
        hands = np.array_split(examples[:most], _SHADOWS)
        holders = [challenge.with_property.take(rows) for rows in hands]
        others = [challenge.without_property.take(rows) for rows in hands]
        key = digest(holders + others)
        found = likeness(view, holders + others, gram=True, key=key)
        if isinstance(found, NoGuess):
            return found
        assert found.gram is not None
        contrast = np.repeat([1, -1], _SHADOWS) / _SHADOWS
        gap = contrast @ found.gram @ contrast
        if gap <= _NO_GAP:
            return NoGuess("Its examples with and without the property give the same gradients.")
        cues = (
            dict(zip(found.sources, found.style @ contrast / gap, strict=True)),
            input_leaning(view, holders, others, key),
        )
        return PropertyGuess(
            scores=np.array([sum(_of(client, cue) for cue in cues) for client in challenge.clients])
        )


def _of(client: int, cue: Mapping[Source, float]) -> float:
    """The mean score of the updates that may include this client; if none does, of them all."""
    own = [score for source, score in cue.items() if not source or client in source]
    return float(np.mean(own or list(cue.values()) or 0))
