"""The properties that a client's records can be given, or rid of, without touching a label."""

from typing import Protocol

import numpy as np

from fedpriv.errors import InputError, suggestion
from fedpriv.judge.case import Case
from fedpriv.records import Column, Records
from fedpriv.tasks.tokens import PADDING
from fedpriv.threat.property import PropertyQuestion

_SAMPLE = 2000  # records that fix the pattern's scale


class Trait(Protocol):
    description: str

    def dealt(
        self, rows: np.ndarray, share: float, donors: np.ndarray, stream: np.random.Generator
    ) -> Records:
        """Records with these rows' labels, a random `share` of which have the property."""


def trait_for(case: Case, question: PropertyQuestion) -> Trait:
    if question.column is None:
        return Token(case) if case.dataset.task.reads_text else Pattern(case, question.strength)
    return ColumnValue(case, question.column, question.value)


class Pattern:
    """A fixed random pattern added to the features, as one site's instrument might leave."""

    def __init__(self, case: Case, strength: float) -> None:
        dataset = case.dataset
        self._records, self._is_image = dataset.records, dataset.is_image
        stream = case.streams.numpy("pattern")
        sample = dataset.records.x[stream.permutation(dataset.train_rows)[:_SAMPLE]]
        deviation = sample.std() if dataset.is_image else sample.std(axis=0)
        signs = stream.choice([-1.0, 1.0], dataset.input_shape)
        self._pattern = (strength * deviation * signs).astype(np.float32)
        self.description = f"a planted pattern of {strength:g} deviations"

    def dealt(
        self, rows: np.ndarray, share: float, donors: np.ndarray, stream: np.random.Generator
    ) -> Records:
        records = self._records.take(rows)
        chosen = _chosen(len(rows), share, stream)
        marked = records.x[chosen] + self._pattern
        records.x[chosen] = marked.clip(0, 1) if self._is_image else marked
        return records


class Token:
    """One rare token in the middle of a text, as one site's own term might stand there.

    It takes another's place, so the text's length and target stay as they are.
    """

    description = "a planted token"

    def __init__(self, case: Case) -> None:
        self._records, stream = case.dataset.records, case.streams.numpy("pattern")
        x = self._records.x[stream.permutation(case.dataset.train_rows)[:_SAMPLE]]
        candidates = x[np.arange(len(x)), _middles(x)]
        tokens, counts = np.unique(x, return_counts=True)
        self._token = candidates[counts[tokens.searchsorted(candidates)].argmin()]

    def dealt(
        self, rows: np.ndarray, share: float, donors: np.ndarray, stream: np.random.Generator
    ) -> Records:
        records = self._records.take(rows)
        chosen = np.flatnonzero(_chosen(len(rows), share, stream))
        records.x[chosen, _middles(records.x[chosen])] = self._token
        return records


def _middles(x: np.ndarray) -> np.ndarray:
    return np.asarray((np.count_nonzero(x != PADDING, axis=1) - 1) // 2)


class ColumnValue:
    """A value in a table's column. A record is swapped for one of its class to gain or lose it."""

    def __init__(self, case: Case, name: str, value: str | None) -> None:
        dataset = case.dataset
        self._records, self._strata = dataset.records, dataset.strata
        columns = {column.name: column for column in dataset.columns}
        if dataset.task.reads_text:
            raise InputError("column: a model of text sees no column. Remove it to plant a token.")
        if not columns:
            raise InputError("column: only a table has columns. Remove it to plant a pattern.")
        if name not in columns:
            raise InputError(f"column: no feature is called {name!r}. {suggestion(name, columns)}")
        self._has, self.description = _read(columns[name], value, dataset.records.x)
        held = np.concatenate(case.split.rows)
        labels, has = dataset.strata[held], self._has[held]
        if not np.intersect1d(labels[has], labels[~has]).size:
            raise InputError(
                f"column: no class has training records both with and without {self.description}, "
                "so that is not a property apart from the label. Choose another column or value."
            )

    def dealt(
        self, rows: np.ndarray, share: float, donors: np.ndarray, stream: np.random.Generator
    ) -> Records:
        rows, labels = rows.copy(), self._strata
        wanted = _chosen(len(rows), share, stream)
        wrong = self._has[rows] != wanted
        for label in np.unique(labels[rows[wrong]]):
            for kind in (False, True):
                places = np.flatnonzero(wrong & (labels[rows] == label) & (wanted == kind))
                fitting = donors[(labels[donors] == label) & (self._has[donors] == kind)]
                if len(fitting):
                    rows[places] = stream.choice(fitting, len(places), len(places) > len(fitting))
        return self._records.take(rows)


def _chosen(count: int, share: float, stream: np.random.Generator) -> np.ndarray:
    return stream.permutation(count) < share * count


def _read(column: Column, value: str | None, x: np.ndarray) -> tuple[np.ndarray, str]:
    """Which records have the property, and the property in words."""
    if column.kind == "numeric":
        if value is not None:
            raise InputError(
                f"value: {column.name!r} is numeric, so the property is a value above the "
                "median. Remove value."
            )
        feature = x[:, column.start]
        return feature > np.median(feature), f"{column.name} above the median"
    counts = x[:, column.start : column.stop].sum(axis=0)
    found = {name: count for name, count in zip(column.categories, counts, strict=False) if count}
    if value is None and len(found) == 2:
        value = min(found, key=found.__getitem__)
    if value is None or value not in found:
        raise InputError(
            f"value: name a category of {column.name!r}. " + suggestion(value or "", found)
        )
    return x[:, column.start + column.categories.index(value)] > 0.5, f"{column.name} = {value}"
