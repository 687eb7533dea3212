"""Warn of a column that gives the label away, such as one that is filled in after the outcome."""

import numpy as np

from fedpriv.data.readers.source import Source

_MOST_ROWS = 20_000
_LEAST_MINORITY = 8
_MOST_ERRORS = 0.05
"""As a share of the errors made by always guessing the commonest class."""


def label_copies(source: Source) -> list[str]:
    # Drawn at random, since any regular step could follow a pattern in the rows.
    rows = np.random.default_rng(0).permutation(len(source.x))[:_MOST_ROWS]
    labels = source.labels.codes[rows]
    minority = len(labels) - np.bincount(labels).max()
    if minority < _LEAST_MINORITY:
        return []
    names = [
        repr(field.name)
        for at, field in enumerate(source.fields)
        if _errors(source.x[rows, at], labels, is_ordered=field.categories is None)
        <= _MOST_ERRORS * minority
    ]
    return [
        f"Column {name} alone gives the label of almost every record. If it is a copy of the "
        "label, or is known only after it, add it to data.drop: accuracy would mean nothing, and "
        "attacks would find less than on the real task."
        for name in names[:5]
    ]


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
