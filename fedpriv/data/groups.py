"""Put every record into one group of each column that utility is broken down by.

Bands and rare values are decided on the test rows, so no group's name tells of a training record.
"""

import math
from itertools import pairwise

import numpy as np

from fedpriv.data.readers.source import Coded, Field
from fedpriv.data.tables.encoding import MISSING, OTHER

_MOST_VALUES = 6
_BANDS = 4
_MOST_CATEGORIES = 20


def group_rows(field: Field, values: np.ndarray, test_rows: np.ndarray) -> Coded:
    """`values` are numbers, or indices into the field's categories; NaN where missing."""
    known = ~np.isnan(values)
    tested = values[test_rows][known[test_rows]]
    distinct, counts = np.unique(tested, return_counts=True)
    is_date = field.reading == "date"
    if field.categories is None and len(distinct) > _MOST_VALUES:
        edges = _edges(tested, is_date)
        codes = np.searchsorted(edges, values, side="right")
        names = _band_names(edges, is_date, is_whole=bool((tested == tested.round()).all()))
    else:
        if field.categories is not None:
            is_listed = distinct < len(field.categories)
            distinct, counts = distinct[is_listed], counts[is_listed]
        kept = np.sort(distinct[np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]])
        codes = np.where(np.isin(values, kept), np.searchsorted(kept, values), len(kept))
        names = [
            _shown(value, is_date) if field.categories is None else field.categories[int(value)]
            for value in kept.tolist()
        ]
        names.append(OTHER)
    names.append(MISSING)
    used, codes = np.unique(np.where(known, codes, len(names) - 1), return_inverse=True)
    return Coded(codes, tuple(names[code] for code in used))


def _edges(tested: np.ndarray, is_date: bool) -> np.ndarray:
    """Where each band but the first begins: near the quartiles, at round numbers."""
    above_least = tested[tested > tested.min()]
    edges = np.quantile(tested, np.arange(1, _BANDS) / _BANDS, method="higher")
    if len(set(edges.tolist()) - {tested.min()}) < 2:
        # In a column that is mostly zeros, the other values are divided.
        edges = np.quantile(above_least, [0, 0.5], method="higher")
    width = float(np.ptp(edges)) or float(np.ptp(tested))
    is_whole = is_date or bool((tested == tested.round()).all())
    digits = 1 - math.floor(math.log10(width))
    rounded = np.unique(edges.round(min(digits, 0) if is_whole else digits))
    inside = rounded[(rounded > tested.min()) & (rounded <= tested.max())]
    return inside if len(inside) else above_least.min(keepdims=True)


def _band_names(edges: np.ndarray, is_date: bool, *, is_whole: bool) -> list[str]:
    def between(low: float, high: float) -> str:
        if not is_whole:
            return f"{_shown(low, is_date)} to under {_shown(high, is_date)}"
        return " to ".join(dict.fromkeys(_shown(end, is_date) for end in (low, high - 1)))

    below, above = ("before", "and later") if is_date else ("under", "and over")
    return [
        f"{below} {_shown(edges[0], is_date)}",
        *(between(low, high) for low, high in pairwise(edges.tolist())),
        f"{_shown(edges[-1], is_date)} {above}",
    ]


def _shown(value: float, is_date: bool) -> str:
    if is_date:
        return str(np.datetime64("1899-12-30") + np.timedelta64(int(value), "D"))
    return f"{value:.10g}"
