"""Labels that are numbers, in one column or several, as tables and arrays both give them."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from fedpriv.data.grouping import joint
from fedpriv.data.readers.source import Coded
from fedpriv.scenario.schema import DataConfig
from fedpriv.tasks.labels import BETWEEN_CELLS

Cell = Literal["number", "time", "truth", "any"]
"""What one column of a label has to hold. A user's own task takes numbers or texts."""

TRUTHS = (
    *(("no", "yes"), ("false", "true"), ("n", "y"), ("f", "t"), ("nein", "ja"), ("nee", "ja")),
    *(("non", "oui"), ("no", "sí"), ("no", "si"), ("falsch", "wahr"), ("faux", "vrai"), ("0", "1")),
)
"""Each is (false, true)."""
TRUTH_WORDS = {
    word: float(value)
    for pair in (*TRUTHS, ("negative", "positive"), ("absent", "present"), ("censored", "event"))
    for value, word in enumerate(pair)
}


def cell_kinds(config: DataConfig, columns: int) -> list[Cell]:
    """For each of the label's columns."""
    by_task: dict[str, Cell] = {"regression": "number", "survival": "time", "multilabel": "truth"}
    kinds = [by_task.get(config.task, "any")] * columns
    if config.event is not None or config.task == "survival":
        kinds[-1] = "truth"
    return kinds


def as_numerals(values: np.ndarray) -> Coded:
    """Numbers under names that give them back exactly, in rising order."""
    distinct, codes = np.unique(values.astype(np.float64) + 0.0, return_inverse=True)
    return Coded(codes, tuple(str(value).removesuffix(".0") for value in distinct.tolist()))


def side_by_side(columns: Sequence[Coded]) -> Coded:
    """One label for each combination of the columns' cells."""
    if len(columns) == 1:
        return columns[0]
    codes = joint(*(column.codes for column in columns))
    first = np.unique(codes, return_index=True)[1]
    cells = [[column.names[code] for code in column.codes[first].tolist()] for column in columns]
    return Coded(codes, tuple(map(BETWEEN_CELLS.join, zip(*cells, strict=True))))


def label_values(labels: Coded) -> np.ndarray:
    """A row for each record and a column for each of the label's; NaN throughout for texts."""
    cells = [name.split(BETWEEN_CELLS) for name in labels.names]
    try:
        return np.array(cells, dtype=np.float64)[labels.codes]
    except ValueError:
        return np.full((len(labels.codes), len(cells[0])), np.nan)
