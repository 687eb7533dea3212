"""Rows in random order, to be dealt without parting a person's records."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np


class Deck:
    """Rows to deal from the top. `rank` is equal for one person's rows, and orders the deck."""

    def __init__(self, rows: np.ndarray, rank: np.ndarray) -> None:
        self._rows = rows[np.argsort(rank[rows], kind="stable")]
        self._rank = rank
        self._ranks = rank[self._rows]
        self._top = 0

    def __len__(self) -> int:
        return len(self._rows) - self._top

    @property
    def rows(self) -> np.ndarray:
        return self._rows[self._top :]

    @property
    def persons(self) -> int:
        return len(np.unique(self._ranks[self._top :]))

    def deal(self, records: int) -> np.ndarray:
        """That many rows if there are so many, and the rest of the last one's person."""
        start, stop = self._top, min(self._top + records, len(self._rows))
        if stop > start:
            self._top = int(self._ranks.searchsorted(self._ranks[stop - 1], side="right"))
        return self._rows[start : self._top]

    def deal_all(self, weights: np.ndarray | Sequence[float]) -> list[np.ndarray]:
        """Share out all the persons in proportion to the weights."""
        starts = np.flatnonzero(np.diff(self._ranks[self._top :], prepend=-1))
        shares = np.cumsum(weights, dtype=np.float64)
        cuts = np.floor(shares[:-1] / shares[-1] * len(starts) + 0.5).astype(np.int64)
        bounds = [0, *np.append(starts, len(self))[cuts].tolist(), len(self)]
        rows = self.deal(len(self))
        return [rows[start:stop] for start, stop in pairwise(bounds)]

    def piles(self, group: np.ndarray, groups: int) -> list["Deck"]:
        """The rows that are left, as one deck for each group. Group -1 is left out."""
        rows = self.rows[np.argsort(group[self.rows], kind="stable")]
        bounds = group[rows].searchsorted(np.arange(groups + 1))
        return [Deck(rows[bounds[each] : bounds[each + 1]], self._rank) for each in range(groups)]

    def hand(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        """Rows from several piles, back in the deck's order."""
        return Deck(np.concatenate(parts), self._rank).rows
