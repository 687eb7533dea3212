"""Which of a table's test rows can be non-members, and for which training rows.

The test rows choose the encoding, so they fit it better than other rows do: a rare category has a
feature of its own only because test rows have it. Two rows with the same rare values can swap
places without changing which categories get a feature, so those two can be compared.
"""

from collections.abc import Sequence

import numpy as np

from fedpriv.data.grouping import by_contents
from fedpriv.data.readers.source import Field, Source
from fedpriv.records import Column

NO_GROUP = -1
_DEVIATIONS = 3.0
_TEST_UNITS_A_SCALE = 25
"""With d scales fitted to n test records, those records lie nearer to the centre than others, by
up to 2 * sqrt(d / n) standard errors of an AUC. Beyond this ratio they are never non-members."""


def encoding_groups(
    source: Source, columns: Sequence[Column], is_test: np.ndarray
) -> np.ndarray | None:
    """For each row, a number that a test row must share with the training row that it is paired
    with. It is the same for all of a person's rows, and None if any two rows can be paired."""
    if source.is_test is not None and source.is_unsplit is None:
        return None  # A source's own test rows are never non-members.
    unit = np.arange(len(is_test)) if source.persons is None else source.persons.codes
    fitted = [
        (field, column, values)
        for field, column, values in zip(source.fields, columns, source.x.T, strict=True)
        if not field.is_stated
    ]
    scales = sum(field.categories is None for field, _, _ in fitted)
    if len(np.unique(unit[is_test])) < _TEST_UNITS_A_SCALE * scales:
        return np.where(is_test, NO_GROUP, 0)
    rows, items = [np.empty(0, dtype=np.int64)], [np.empty(0, dtype=np.int64)]
    for number, (field, column, values) in enumerate(fitted):
        codes = _codes(field, values)
        rare = np.flatnonzero(_is_rare(codes, unit, is_test, len(column.categories))[codes])
        rows.append(rare)
        items.append(codes[rare] * len(fitted) + number)
    groups = by_contents(unit[np.concatenate(rows)], np.concatenate(items), unit.max() + 1)[unit]
    return groups if groups.any() else None


def _codes(field: Field, values: np.ndarray) -> np.ndarray:
    """0 for a missing value. A number counts as the usual one or another, since the few others
    set the whole scale of a column that is nearly constant."""
    known = ~np.isnan(values)
    codes = np.zeros(len(values), dtype=np.int64)
    if field.categories is not None:
        codes[known] = values[known] + 1
    elif known.any():
        codes[known] = 1 + (values[known] != np.median(values[known]))
        if np.mean(codes[known] == 1) < 0.5:
            codes[known] = 1
    return codes


def _is_rare(codes: np.ndarray, unit: np.ndarray, is_test: np.ndarray, features: int) -> np.ndarray:
    """For each value, whether another test split might have encoded it otherwise."""
    rows = np.bincount(codes)
    holders = np.bincount(np.unique(unit * len(rows) + codes) % len(rows), minlength=len(rows))
    tested = np.sort(np.bincount(codes[is_test], minlength=len(rows)))[::-1]
    # The count to beat: 1, or more where there are more values than the column has features.
    to_beat = max(1, tested[features - 1]) if 0 < features <= len(tested) else 1
    expected = holders * is_test.mean()
    # A value that only one row has never gets a feature, whichever side the row is on.
    return (rows > 1) & (expected - _DEVIATIONS * np.sqrt(expected) <= to_beat)
