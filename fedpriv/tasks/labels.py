"""Labels as a reader found them, before a task turns them into targets."""

from dataclasses import dataclass

import numpy as np

from fedpriv.errors import InputError

BETWEEN_CELLS = "\x1f"
"""Joins the cells of a label that spans several columns."""


@dataclass(frozen=True, eq=False)
class Labels:
    """Labels as they were read: for each record, an index into the distinct `names`."""

    codes: np.ndarray
    names: tuple[str, ...]
    columns: tuple[str, ...] = ()
    """The table's columns behind the label. With several, each name holds one cell of each."""

    @property
    def width(self) -> int:
        """The number of cells in a label."""
        return len(self.columns) or self.names[0].count(BETWEEN_CELLS) + 1

    def name_of(self, index: int, default: str) -> str:
        """The name of one of `columns`, where the data have names."""
        return self.columns[index] if self.columns else default

    def column(self, index: int) -> "Labels":
        """The labels in one of `columns`."""
        cells = [name.split(BETWEEN_CELLS)[index] for name in self.names]
        distinct, codes = np.unique(cells, return_inverse=True)
        return Labels(codes[self.codes], tuple(distinct.tolist()), self.columns[index : index + 1])

    def numbers(self, dtype: type[np.floating] = np.float32) -> np.ndarray:
        """Each record's label as a finite number."""
        with np.errstate(over="ignore"):
            values = np.array([_number(name) for name in self.names]).astype(dtype)
        if not np.isfinite(values).all():
            raise InputError(
                f"data.task: the labels must be numbers, but {self._holds(~np.isfinite(values))}. "
                "Correct that value, or use task: classification."
            )
        return values[self.codes]

    def flags(self, key: str) -> np.ndarray:
        """Each record's label as a float32 0 or 1. `key` names the column in the scenario."""
        values = np.array([_number(name) for name in self.names])
        if (wrong := ~np.isin(values, (0, 1))).any():
            raise InputError(
                f"{key}: each value must be 0 or 1, but {self._holds(wrong)}. Correct that value."
            )
        return values.astype(np.float32)[self.codes]

    def _holds(self, wrong: np.ndarray) -> str:
        where = f"the column {self.columns[0]!r}" if self.columns else "a record"
        return f"{where} has {self.names[wrong.argmax()][:40]!r}"


def _number(name: str) -> float:
    try:
        return float(name)
    except ValueError:
        return np.nan
