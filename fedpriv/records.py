"""Labelled records, as clients, attacks and the judge pass them around."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np


@dataclass(frozen=True, eq=False)
class Records:
    """Features (float32; images are N × C × H × W in [0, 1]) and the task's targets.

    For classification, the targets are class numbers (int64).

    Nothing here tells where a record came from, so it is fit to hand to an attack.
    """

    x: np.ndarray
    y: np.ndarray

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: np.ndarray | Sequence[int]) -> "Records":
        """A copy of the given rows."""
        index = np.asarray(rows, dtype=np.int64)
        return Records(self.x.take(index, axis=0), self.y.take(index, axis=0))

    @staticmethod
    def join(*parts: "Records") -> "Records":
        return Records(
            np.concatenate([part.x for part in parts]), np.concatenate([part.y for part in parts])
        )


@dataclass(frozen=True, kw_only=True)
class Column:
    """How one column of a table became the features `start` to `stop`.

    A categorical column is one-hot, in the order of `categories`. A numeric column's value is
    the feature at `start`; a second feature, if there is one, marks a missing value.
    """

    name: str
    kind: Literal["numeric", "categorical"]
    start: int
    stop: int
    categories: tuple[str, ...] = ()
