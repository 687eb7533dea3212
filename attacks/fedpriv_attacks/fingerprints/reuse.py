"""Keep what is worked out at the initial weights, which all copies of a federation share."""

import hashlib
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from fedpriv.threat import Records, View

Result = TypeVar("Result")


def digest(groups: Sequence[Records]) -> str:
    """Names these groups of records in a cache key."""
    hashed = hashlib.sha256()
    for group in groups:
        hashed.update(np.ascontiguousarray(group.x).data)
        hashed.update(np.ascontiguousarray(group.y).data)
    return hashed.hexdigest()


def reused(
    view: View, key: str | None, weights: np.ndarray, compute: Callable[[np.ndarray], Result]
) -> Result:
    """`compute(weights)`, kept under `key` if the weights are the initial ones."""
    if key is None or not np.array_equal(weights, view.initial):
        return compute(weights)
    key = f"shared:{key}"
    if key not in view.cache:
        # With random numbers of its own, the result does not depend on which copy asks first.
        with view.streams.as_global("reused"):
            view.cache[key] = compute(weights)
    return view.cache[key]
