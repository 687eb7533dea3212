"""Make features and labels of arrays, as `.npz` files and factories give them."""

from collections.abc import Callable
from functools import partial

import numpy as np

from fedpriv.data.readers.bounds import require_values
from fedpriv.data.readers.outcomes import TRUTH_WORDS, as_numerals, cell_kinds, side_by_side
from fedpriv.data.readers.source import Coded, ReadError
from fedpriv.scenario.keys.data import OUTCOME_TASKS
from fedpriv.scenario.schema import DataConfig
from fedpriv.tasks import task_class

LabelReader = Callable[[np.ndarray, int, str], Coded]
"""Takes the labels, the number of records, and the labels' name for messages."""

_CHANNELS = (1, 3, 4)


def as_features(x: np.ndarray, where: object) -> tuple[np.ndarray, bool]:
    """The features in a `Source`'s layout, and whether they are images."""
    if x.dtype.kind not in "biuf" or x.ndim == 0 or x.size == 0:
        raise ReadError(
            f"{where} has features of type {x.dtype} and shape {x.shape}. "
            "Give numbers, with one record along the first axis."
        )
    require_values(x.shape, where)
    if x.ndim == 1:
        x = x[:, None]
    images = _channels_first(x)
    if images is not None and images.dtype == np.uint8:
        return np.ascontiguousarray(images), True
    with np.errstate(over="ignore"):
        values = np.ascontiguousarray(x, dtype=np.float32)
    low, high = values.min(), values.max()
    if not np.isfinite([low, high]).all():
        row = np.isfinite(values.reshape(len(x), -1)).all(axis=1).argmin()
        raise ReadError(
            f"{where} has a value that is NaN, infinite or beyond float32 in record {row} "
            "(from 0). Replace it, or leave the record out."
        )
    if images is not None and low >= 0 and high <= 1:
        return np.ascontiguousarray(images, dtype=np.float32), True
    if images is not None and low >= 0 and high <= 255 and (values == values.round()).all():
        return np.ascontiguousarray(images, dtype=np.uint8), True
    return values, False


def _channels_first(x: np.ndarray) -> np.ndarray | None:
    if x.ndim == 3 and min(x.shape[1:]) > 1:
        return x[:, None]
    if x.ndim == 4 and x.shape[1] in _CHANNELS and not x.shape[3] < x.shape[1]:
        return x
    if x.ndim == 4 and x.shape[3] in _CHANNELS:
        return x.transpose(0, 3, 1, 2)
    return None


def as_labels(values: np.ndarray, records: int, what: str) -> Coded:
    """One whole number or text for each record: a class, an owner or a person."""
    if values.shape not in ((records,), (records, 1)):
        raise ReadError(
            f"{what} have shape {values.shape}, but there are {records:,} records. "
            "Give one number or text for each record."
        )
    values = values.reshape(records)
    if values.dtype.kind == "f":
        whole = (np.abs(values) < 2**53) & (values == values.round())
        if not whole.all():
            row = whole.argmin()
            raise ReadError(
                f"{what} include {values[row]} in record {row} (from 0). "
                "Give whole numbers or texts."
            )
        values = values.astype(np.int64)
    elif values.dtype.kind == "S":
        values = np.char.decode(values, "utf-8", "replace")
    elif values.dtype.kind not in "biuU":
        raise ReadError(f"{what} are of type {values.dtype}. Give whole numbers or texts.")
    return Coded.of(values)


def as_outcomes(values: np.ndarray, records: int, what: str, config: DataConfig) -> Coded:
    """The labels of a task without classes: a number for each record, or a row of them."""
    if values.dtype.kind in "SU" and config.task not in OUTCOME_TASKS:
        return as_labels(values, records, what)
    wanted = {"regression": "one number", "survival": "a time and an event"}
    width = values.shape[1] if values.ndim == 2 else 1
    fits = {"regression": width == 1, "survival": width == 2, "multilabel": width > 1}
    if values.shape not in ((records,), (records, width)) or not fits.get(config.task, width):
        raise ReadError(
            f"{what} have shape {values.shape}, and there are {records:,} records. For task: "
            f"{config.task}, give {wanted.get(config.task, 'a row of numbers')} for each record."
        )
    columns = []
    for cells, kind in zip(values.reshape(records, -1).T, cell_kinds(config, width), strict=True):
        numbers = _as_numbers(cells, what, words=kind == "truth")
        problem, is_wrong = "finite numbers", ~np.isfinite(numbers)
        if kind == "truth":
            problem, is_wrong = "1 for yes and 0 for no", ~np.isin(numbers, (0, 1))
        elif kind == "time":
            problem, is_wrong = "times of 0 or more", is_wrong | (numbers < 0)
        if is_wrong.any():
            row = is_wrong.argmax()
            raise ReadError(
                f"{what} include {cells[row]} in record {row} (from 0). Give {problem}."
            )
        columns.append(as_numerals(numbers))
    return side_by_side(columns)


def _as_numbers(cells: np.ndarray, what: str, *, words: bool) -> np.ndarray:
    """NaN for a text that is no number, nor, with `words`, a yes or a no."""
    if cells.dtype.kind in "biuf":
        return cells.astype(np.float64)
    texts = as_labels(cells, len(cells), what)

    def number(text: str) -> float:
        try:
            return float(text)
        except ValueError:
            return TRUTH_WORDS.get(text.strip().casefold(), np.nan) if words else np.nan

    return np.array([number(text) for text in texts.names])[texts.codes]


def label_reader(config: DataConfig) -> LabelReader:
    """What reads the labels of `data.task` from an array."""
    if config.task not in OUTCOME_TASKS and task_class(config.task).has_classes:
        return _as_classes
    return partial(as_outcomes, config=config)


def _as_classes(values: np.ndarray, records: int, what: str) -> Coded:
    try:
        return as_labels(values, records, what)
    except ReadError as error:
        if values.dtype.kind in "biuf" and values.shape[:1] == (records,) and values.ndim < 3:
            task = "regression" if values.size == records else "multilabel or survival"
            raise ReadError(f"{error} If they are no classes, set data.task to {task}.") from None
        raise
