"""Labelled records, as clients, attacks and the judge pass them around."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np


@dataclass(frozen=True, eq=False)
class Records:
    """Features (float32; images are N × C × H × W in [0, 1]) and the task's targets.

    For classification, the targets are class numbers (int64). A text's features are its token
    numbers (int64), padded on the right with -1.

    Nothing here tells where a record came from, so it is fit to hand to an attack.
    """

    x: np.ndarray
    y: np.ndarray
    person: np.ndarray | None = None
    """For each record, a number that it shares with the same person's others. A client's records
    have it where DP-SGD clips persons. Without it, DP-SGD clips records, and its event says so."""

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: np.ndarray | Sequence[int]) -> "Records":
        """A copy of the given rows."""
        index = np.asarray(rows, dtype=np.int64)
        person = None if self.person is None else self.person.take(index)
        return Records(self.x.take(index, axis=0), self.y.take(index, axis=0), person)

    def about(self, person: np.ndarray) -> "Records":
        """The same records, with the number of each one's person."""
        if np.shape(person) != (len(self),):
            raise ValueError(f"{len(self)} records need as many persons, not {np.shape(person)}.")
        return Records(self.x, self.y, np.asarray(person))

    @staticmethod
    def join(*parts: "Records") -> "Records":
        """Equal numbers in two parts are one person. If a part has none, the whole has none."""
        known = [part.person for part in parts if part.person is not None]
        return Records(
            np.concatenate([part.x for part in parts]),
            np.concatenate([part.y for part in parts]),
            np.concatenate(known) if len(known) == len(parts) else None,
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
