"""Warn of a column that gives the label away, such as one that is filled in after the outcome."""

import numpy as np

from fedpriv.data.readers.outcomes import label_values
from fedpriv.data.readers.source import Field, Source

_MOST_ROWS = 20_000
_LEAST_MINORITY = 8
_MOST_ERRORS = 0.05
"""As a share of the errors made by always guessing the commonest class."""
_MOST_UNEXPLAINED = 0.01
"""The share of the variance of a measurement's ranks that a copy of it may leave."""
_LEAST_MEASUREMENTS = 20


def label_copies(source: Source, *, has_classes: bool = True) -> list[str]:
    # Drawn at random, since any regular step could follow a pattern in the rows.
    rows = np.random.default_rng(0).permutation(len(source.x))[:_MOST_ROWS]
    columns = [source.labels.codes] if has_classes else list(label_values(source.labels).T)
    metric = "accuracy" if has_classes else "its utility"
    warnings = []
    for number, column in enumerate(columns):
        if not source.fields or np.isnan(column).any():
            continue
        labels = np.unique(column[rows], return_inverse=True)[1]
        gives = _gives_class if has_classes or labels.max() < 2 else _gives_measurement
        name = f" {source.label_columns[number]!r}" if columns[1:] else ""
        warnings += [
            f"Column {field.name!r} alone gives the label{name} of almost every record. If it is a "
            f"copy of the label, or is known only after it, add it to data.drop: {metric} would "
            "mean nothing, and attacks would find less than on the real task."
            for at, field in enumerate(source.fields)
            if gives(field, source.x[rows, at], labels)
        ]
    return warnings[:5]


def _gives_class(field: Field, values: np.ndarray, labels: np.ndarray) -> bool:
    minority = len(labels) - np.bincount(labels).max()
    return bool(
        minority >= _LEAST_MINORITY
        and _errors(values, labels, is_ordered=field.categories is None) <= _MOST_ERRORS * minority
    )


def _gives_measurement(field: Field, values: np.ndarray, labels: np.ndarray) -> bool:
    """By ranks, so that a copy in another unit, or its logarithm, counts too."""
    known = ~np.isnan(values)
    if known.sum() < max(_LEAST_MEASUREMENTS, len(values) / 2):
        return False
    ranks, values = _ranks(labels[known]), values[known]
    _, group, sizes = np.unique(values, return_inverse=True, return_counts=True)
    if len(sizes) < 2 or not ranks.var():
        return False
    if field.categories is None:
        return bool(1 - np.corrcoef(ranks, _ranks(values))[0, 1] ** 2 <= _MOST_UNEXPLAINED)
    # A value that occurs once fits any label, so most have to recur.
    left = ((ranks - (np.bincount(group, ranks) / sizes)[group]) ** 2).sum()
    free = len(ranks) - len(sizes)
    return bool(free >= len(ranks) / 2 and left / free <= _MOST_UNEXPLAINED * ranks.var())


def _ranks(values: np.ndarray) -> np.ndarray:
    _, group, sizes = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(sizes) - sizes / 2)[group]


def _errors(values: np.ndarray, labels: np.ndarray, *, is_ordered: bool) -> int:
    """Of the rule that gives each value its commonest class. A gap counts as a value."""
    distinct, group, sizes = np.unique(values, return_inverse=True, return_counts=True)
    classes = int(labels.max()) + 1
    pairs, counts = np.unique(group * classes + labels, return_counts=True)
    commonest = np.lexsort((counts, pairs // classes))[np.cumsum(np.bincount(pairs // classes)) - 1]
    errors = len(labels) - int(counts[commonest].sum())
    # A value that occurs once fits any label, and so proves nothing by itself.
    lone = int((sizes == 1).sum())
    if not is_ordered:
        return errors + lone
    guesses = (pairs % classes)[commonest][~np.isnan(distinct)]
    changes = np.count_nonzero(np.diff(guesses)) - (len(np.unique(guesses)) - 1)
    return errors + min(lone, int(changes))
