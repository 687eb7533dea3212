"""The one check of what an attack returns, before any game scores it."""

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from fedpriv.errors import RunError
from fedpriv.judge.case import Case
from fedpriv.threat import Guess, NoGuess

Answer = TypeVar("Answer", bound=Guess)

NOT_FINITE = NoGuess(
    "Some of its values are not finite. If training diverged, lower the learning rate."
)
_EMPTY = NoGuess("It made no guess.")


def validated(
    case: Case,
    guess: object,
    kind: type[Answer],
    name: str,
    shape: tuple[int | str, ...],
    dtype: type[np.generic] = np.float64,
) -> Answer | NoGuess:
    """The guess, with its field `name` as a finite array of this shape and type.

    A word in `shape` names an axis of any length. A wrong type or shape is a fault in the attack,
    and a RunError. An empty or non-finite answer is a failed attack, and gives NoGuess.
    """
    if isinstance(guess, NoGuess):
        return guess
    whole = np.issubdtype(dtype, np.integer)
    values = _numbers(getattr(guess, name), whole) if isinstance(guess, kind) else None
    if values is None or not _fits(values.shape, shape):
        wanted = f"whose {name} have the shape {' × '.join(map(str, shape))}"
        if len(shape) == 1:
            each = "whole number" if whole else name.removesuffix("s")
            wanted = f"with one {each} for each of the {shape[0]} asked about"
        raise RunError(f"{case.id}: guess() must return NoGuess, or a {kind.__name__} {wanted}.")
    assert isinstance(guess, kind)
    with np.errstate(over="ignore"):
        values = values.astype(dtype)
    if not values.size:
        return _EMPTY
    changes: dict[str, Any] = {name: values}
    return replace(guess, **changes) if np.isfinite(values).all() else NOT_FINITE


def _numbers(values: Any, whole: bool) -> np.ndarray | None:
    try:
        array = np.asarray(values)
    except (TypeError, ValueError, RuntimeError):
        return None
    return array if array.dtype.kind in ("iu" if whole else "biuf") else None


def _fits(found: tuple[int, ...], wanted: tuple[int | str, ...]) -> bool:
    pairs = zip(found, wanted, strict=False)
    return len(found) == len(wanted) and all(isinstance(w, str) or f == w for f, w in pairs)
