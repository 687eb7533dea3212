"""Make features and labels of arrays, as `.npz` files and factories give them."""

import numpy as np

from fedpriv.data.readers.bounds import require_values
from fedpriv.data.readers.source import Coded, ReadError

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
