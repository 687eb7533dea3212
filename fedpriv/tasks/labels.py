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

    def column(self, index: int) -> "Labels":
        """The labels in one of `columns`."""
        cells = [name.split(BETWEEN_CELLS)[index] for name in self.names]
        distinct, codes = np.unique(cells, return_inverse=True)
        return Labels(codes[self.codes], tuple(distinct.tolist()), self.columns[index : index + 1])

    def numbers(self) -> np.ndarray:
        """Each record's label as a float32."""
        try:
            return np.array(self.names, dtype=np.float32)[self.codes]
        except ValueError as error:
            raise InputError(f"data.task: the labels must be numbers ({error}).") from None
