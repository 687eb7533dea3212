"""Choose the test rows, and cap the records of each person."""

import numpy as np

from fedpriv.data.grouping import places
from fedpriv.data.readers.source import ReadError


def cut_test_split(
    strata: np.ndarray, person: np.ndarray | None, fraction: float, stream: np.random.Generator
) -> np.ndarray:
    """Mark `fraction` of the records, or of the persons, evenly over the strata.

    A systematic sample along the sorted strata gives every unit the same chance, however small
    its stratum, so test records and training records are exchangeable.
    """
    unit = np.arange(len(strata)) if person is None else person
    shuffled = stream.permutation(len(unit))
    units, first = np.unique(unit[shuffled], return_index=True)
    if len(units) < 2:
        raise ReadError("there is only one person, so none can be kept for testing. Add more.")
    order = np.lexsort((stream.permutation(len(units)), strata[shuffled[first]]))
    wanted = min(max(round(fraction * len(units)), 1), len(units) - 1)
    marks = (np.arange(len(units) + 1) * wanted + stream.integers(len(units))) // len(units)
    return np.isin(unit, units[order[np.diff(marks) > 0]])


def within_cap(person: np.ndarray, cap: int, stream: np.random.Generator) -> np.ndarray:
    """Mark at most `cap` records of each person, chosen at random."""
    order = np.argsort(stream.permutation(len(person)))
    kept = np.empty(len(person), dtype=bool)
    kept[order] = places(person[order]) < min(cap, len(person))
    return kept
