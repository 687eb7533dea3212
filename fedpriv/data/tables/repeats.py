"""Columns that share a name, as a join of two tables leaves them."""

from collections import defaultdict

import numpy as np

from fedpriv.data.readers.source import ReadError
from fedpriv.data.tables.cells import Cells
from fedpriv.data.tables.sheet import Sheet, column_key
from fedpriv.scenario.schema import DataConfig


def with_distinct_names(sheet: Sheet, config: DataConfig) -> Sheet:
    """Equal columns are kept once, and `data.repeated_columns` settles unequal ones."""
    places = defaultdict(list)
    for position, name in enumerate(sheet.names):
        places[column_key(name)].append(position)
    if len(places) == len(sheet.names):
        return sheet
    dropped = set(map(column_key, config.drop))
    names: dict[int, str] = {}
    for key, positions in places.items():
        first, name = positions[0], sheet.names[positions[0]]
        names[first] = name
        if config.repeated_columns == "all":
            numbers = (n for n in range(2, 2 * len(sheet.names)) if f"{key} ({n})" not in places)
            names |= {at: f"{name} ({next(numbers)})" for at in positions[1:]}
        elif config.repeated_columns == "last":
            names[positions[-1]] = names.pop(first)
        elif config.repeated_columns is None and key not in dropped:
            for other in positions[1:]:
                _require_equal(sheet, first, other, config)
    return sheet.with_names(names)


def _require_equal(sheet: Sheet, first: int, other: int, config: DataConfig) -> None:
    def texts(position: int) -> np.ndarray:
        cells = Cells.of(sheet, position, config.missing)
        distinct = cells.texts.to_numpy(zero_copy_only=False)
        return np.where(cells.is_missing, "", distinct)[cells.codes]

    if (differs := texts(first) != texts(other)).any():
        raise ReadError(
            f"{sheet.title} has two columns named {sheet.names[other]!r}, which differ in row "
            f"{sheet.row_numbers[differs.argmax()]}. Set data.repeated_columns to first, last or "
            "all, or rename one."
        )
