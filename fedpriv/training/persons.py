"""Batches of whole persons, and the norm of each person's summed gradient."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

# Gradients are added up in float32. Where those that are clipped as one cancel each other, the
# round-off can be larger than their sum, so the clip allows for this share of their norms.
ROUND_OFF = 2.0**-19


class Persons:
    """A client's rows by person. Persons with fewer records come first, so that those with equally
    many stand together in a batch, and their norms take one call."""

    def __init__(self, person: np.ndarray) -> None:
        _, number, sizes = np.unique(person, return_inverse=True, return_counts=True)
        self._rows = np.lexsort((number, sizes[number]))
        self._sizes = np.sort(sizes)
        self._starts = np.cumsum(self._sizes) - self._sizes

    def __len__(self) -> int:
        return len(self._sizes)

    def batch(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """All rows of these persons, one person after another, and how many each has."""
        sizes = self._sizes[chosen]
        ends = np.cumsum(sizes)
        places = np.arange(ends[-1]) + np.repeat(self._starts[chosen] - (ends - sizes), sizes)
        return self._rows[places], sizes


def person_norms(
    norms: np.ndarray, sizes: np.ndarray, squared_norms_of_sums: Callable[[slice, int], np.ndarray]
) -> np.ndarray:
    """For each record, a bound on the norm of the sum of its person's gradients.

    `norms` are those of the records' own gradients, and `sizes` says how many in a row are each
    person's. `squared_norms_of_sums(rows, size)` is for rows whose persons each have `size`.
    """
    found, first = norms.copy(), 0
    changes = (np.flatnonzero(sizes[1:] != sizes[:-1]) + 1).tolist()
    for start, stop in pairwise([0, *changes, len(sizes)]):
        size = int(sizes[start])
        rows = slice(first, first + size * (stop - start))
        if size > 1:
            exact = np.sqrt(np.maximum(squared_norms_of_sums(rows, size), 0))
            allowance = ROUND_OFF * norms[rows].reshape(-1, size).sum(axis=1)
            found[rows].reshape(-1, size)[:] = (exact + allowance)[:, None]
        first = rows.stop
    return found


def whole_persons(sizes: np.ndarray, most: int) -> Iterator[tuple[slice, np.ndarray]]:
    """Cut a batch between persons, into parts of at most `most` records, or else of one person.

    Gives each part's rows and its persons' sizes.
    """
    ends, start, first = np.cumsum(sizes), 0, 0
    while start < len(sizes):
        stop = max(int(np.searchsorted(ends, first + most, side="right")), start + 1)
        last = int(ends[stop - 1])
        yield slice(first, last), sizes[start:stop]
        start, first = stop, last
