"""Turn records into their neighbours, wherever the app keeps them."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fedpriv.apps.watching.observations import Change

_OFFSET = 0.25  # so that a blank record changes too
_MOST_CLASSES = 1000


def change_stored(
    holder: Any, size: int, changes: Mapping[Change, np.ndarray]
) -> tuple[bool, bool]:
    """Change the rows of every array that the dataset holds with one row for each record.

    Whatever the app then computes from these arrays depends on the change, also past its loader.
    Returns whether features that can be made extreme were among them, and whether labels were.
    """
    values = list(getattr(holder, "__dict__", {}).values())
    for value in list(values):
        if isinstance(value, tuple | dict) or (isinstance(value, list) and len(value) != size):
            values += value.values() if isinstance(value, dict) else value[:10]
    stores = {id(each): each for each in values if _is_store(each, size)}.values()
    columns = [_writable(each) for each in stores]
    features = largest(columns)
    is_label = [each is not features or each.size == size for each in columns]
    for store, column, label in zip(stores, columns, is_label, strict=True):
        for change, rows in changes.items():
            (change_labels if label else change_features)(column, rows, change)
        if isinstance(store, list):
            store[:] = column.tolist()
    has_features = features is not None and features.size > size and features.dtype.kind == "f"
    return has_features, any(is_label)


def largest(columns: Sequence[np.ndarray]) -> np.ndarray | None:
    """The column that is taken for the features."""
    return max(columns, key=lambda each: each.size, default=None)


def change_features(column: np.ndarray, rows: np.ndarray, change: Change) -> None:
    if column.dtype.kind == "f":
        column[rows] = change.scale * (column[rows] + _OFFSET)
    elif change.scale == 0:
        column[rows] = 0
    else:  # Tokens and pixels have to stay in range, so they are only rearranged.
        flat = column[rows].reshape(len(rows), column[:1].size)
        column[rows] = np.roll(flat[:, ::-1], change.label_shift or 0, 1).reshape(
            column[rows].shape
        )


def change_labels(column: np.ndarray, rows: np.ndarray, change: Change) -> None:
    if change.label_shift == 0:
        return
    classes = np.unique(column)
    if len(classes) == 1:
        classes = np.unique(np.append(classes, [classes[0] == 0]).astype(column.dtype))
    if change.label_shift is None:
        column[rows] = classes[0]
    elif column.dtype.kind != "f" or len(classes) <= 2:
        shift = change.label_shift % len(classes) or 1
        column[rows] = classes[(np.searchsorted(classes, column[rows]) + shift) % len(classes)]
    elif classes[0] >= 0 and classes[-1] <= 1:
        column[rows] = 1 - column[rows]
    elif len(classes) <= _MOST_CLASSES and np.array_equal(classes, classes.round()):
        column[rows] = classes[::-1][np.searchsorted(classes, column[rows])]
    else:
        column[rows] = -change.scale * (column[rows] + _OFFSET)


def _is_store(value: Any, size: int) -> bool:
    if isinstance(value, list):
        return len(value) == size and all(type(each) in (int, float) for each in value[:10])
    if not isinstance(value, np.ndarray | torch.Tensor) or value.shape[:1] != (size,):
        return False
    with suppress(TypeError, RuntimeError):  # such as a sparse tensor
        array = _writable(value)
        return array.dtype.kind in "fiub" and array.flags.writeable and not _is_shared(array)
    return False


def _writable(store: Any) -> np.ndarray:
    return store.detach().numpy() if isinstance(store, torch.Tensor) else np.asanyarray(store)


def _is_shared(array: np.ndarray) -> bool:
    """Whether writing to the array would reach a file of the user's, or another process."""
    if sys.platform != "linux":
        return isinstance(array, np.memmap)
    address = array.__array_interface__["data"][0]
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        span, permissions = line.split()[:2]
        low, high = (int(end, 16) for end in span.split(b"-"))
        if low <= address < high:
            return permissions.endswith(b"s")
    return False
