"""Number rows or persons by what they have in common."""

import numpy as np


def joint(*keys: np.ndarray) -> np.ndarray:
    """One number for each combination of keys, ordered by the first key, then by the next."""
    numbers = np.zeros(len(keys[0]), dtype=np.int64)
    for key in keys:
        values, codes = np.unique(key, return_inverse=True)
        numbers = np.unique(numbers * len(values) + codes, return_inverse=True)[1]
    return numbers


def by_contents(unit: np.ndarray, items: np.ndarray, units: int) -> np.ndarray:
    """Number the units, so that those with equally many of each item agree. One with none gets 0.

    `items[i]` belongs to `unit[i]`.
    """
    order = np.lexsort((items, unit))
    having, starts = np.unique(unit[order], return_index=True)
    numbers, known = np.zeros(units, dtype=np.int64), dict[bytes, int]()
    for each, own in zip(having, np.split(items[order], starts[1:]), strict=False):
        numbers[each] = known.setdefault(own.tobytes(), len(known) + 1)
    return numbers


def places(keys: np.ndarray) -> np.ndarray:
    """For each entry, how many earlier ones have the same key."""
    order = np.argsort(keys, kind="stable")
    found = np.empty(len(keys), dtype=np.int64)
    found[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return found
