"""Turn a table's columns into features without learning from any record that a client trains on.

A record's features depend on that record, on the scenario and on the test split alone. One
training record therefore moves no other's features, which is what clipping's bound assumes.
"""

from dataclasses import dataclass

import numpy as np

from fedpriv.data.readers.bounds import require_values
from fedpriv.data.readers.source import Field, Source, folded, natural_order
from fedpriv.records import Column
from fedpriv.tasks.scales import fit_scale

OTHER, MISSING = "(other)", "(missing)"
_MAX_CATEGORIES = 100
# A value that only one test record has would mark that record out as a non-member.
_LEAST_COUNT = 2
_MAX_SPREADS = 5.0


@dataclass(frozen=True, kw_only=True, eq=False)
class Encoded:
    x: np.ndarray
    columns: tuple[Column, ...]
    readings: tuple[tuple[str, str], ...]
    warnings: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class _Scaled:
    centre: float
    spread: float
    limit: float
    marks_missing: bool
    reading: str
    categories = ()

    @property
    def width(self) -> int:
        return 1 + self.marks_missing

    def write(self, values: np.ndarray, out: np.ndarray) -> None:
        with np.errstate(over="ignore"):
            scaled = np.clip((values - self.centre) / self.spread, -self.limit, self.limit)
        out[:, 0] = np.nan_to_num(scaled)
        if self.marks_missing:
            out[:, 1] = np.isnan(values)

    def loss(self, features: np.ndarray) -> str | None:
        if (np.abs(features[:, 0]) == self.limit).mean() <= 0.2:
            return None
        return "many values lie far from the test split's, and were clipped. State data.ranges"


@dataclass(frozen=True, eq=False)
class _OneHot:
    categories: tuple[str, ...]
    feature: np.ndarray
    """The feature of each category; then that of an unlisted one, and of a missing value."""
    reading: str

    @property
    def width(self) -> int:
        return len(self.categories)

    def write(self, values: np.ndarray, out: np.ndarray) -> None:
        codes = np.nan_to_num(np.minimum(values, len(self.feature) - 2), nan=-1).astype(np.int64)
        out[np.arange(len(values)), self.feature[codes]] = 1

    def loss(self, features: np.ndarray) -> str | None:
        if features[:, -1].mean() <= 0.5:
            return None
        return (
            f"most values are too rare in the test split, and became {OTHER}. State data.categories"
        )


def encode_table(source: Source, test_rows: np.ndarray) -> Encoded:
    coders = [
        (_fit_scale if field.categories is None else _fit_categories)(field, values[test_rows])
        for field, values in zip(source.fields, source.x.T, strict=True)
    ]
    shape = (len(source.x), sum(coder.width for coder in coders))
    require_values(shape, "the encoded table", "Use fewer rows, or drop columns of many categories")
    x = np.zeros(shape, dtype=np.float32)
    columns, readings, warnings, start = [], {}, [], 0
    for field, values, coder in zip(source.fields, source.x.T, coders, strict=True):
        stop = start + coder.width
        coder.write(values, x[:, start:stop])
        columns.append(
            Column(
                name=field.name,
                kind="numeric" if field.categories is None else "categorical",
                start=start,
                stop=stop,
                categories=coder.categories,
            )
        )
        gaps = int(np.isnan(values).sum())
        readings[field.name] = coder.reading + (f"; {gaps:,} missing" if gaps else "")
        if not field.is_stated and (loss := coder.loss(x[:, start:stop])):
            warnings.append(f"Column {field.name!r}: {loss}, or add it to data.drop.")
        start = stop
    return Encoded(
        x=x,
        columns=tuple(columns),
        readings=tuple((name, role or readings[name]) for name, role in source.roles),
        warnings=tuple(warnings),
    )


def _fit_scale(field: Field, tested: np.ndarray) -> _Scaled:
    if field.bounds is not None:
        low, high = field.bounds
        reading = f"{field.reading}, scaled to the stated range {low:g} to {high:g}"
        return _Scaled(low / 2 + high / 2, (high - low) / 2, 1.0, True, reading)
    known = tested[~np.isnan(tested)]
    centre, spread = fit_scale(known)
    reading = f"{field.reading}, scaled by the test split"
    if field.reading != "date":
        reading += f" (centre {centre:g}, spread {spread:g})"
    gaps = len(tested) - len(known)
    return _Scaled(centre, spread, _MAX_SPREADS, gaps >= _LEAST_COUNT, reading)


def _fit_categories(field: Field, tested: np.ndarray) -> _OneHot:
    names = field.categories or ()
    is_gap = np.isnan(tested)
    if field.is_stated:
        kept, marks_missing, origin = list(range(len(names))), False, "stated"
    else:
        counts = np.bincount(tested[~is_gap].astype(np.int64), minlength=len(names))
        commonest = np.argsort(-counts, kind="stable")[:_MAX_CATEGORIES]
        kept = commonest[counts[commonest] >= _LEAST_COUNT].tolist()
        kept.sort(key=lambda code: natural_order(folded(names[code])))
        marks_missing, origin = bool(is_gap.sum() >= _LEAST_COUNT), "from the test split"
    categories = (*(names[code] for code in kept), *([MISSING] if marks_missing else []), OTHER)
    feature = np.full(len(names) + 2, len(categories) - 1)
    feature[kept] = np.arange(len(kept))
    feature[-1] = len(kept)
    return _OneHot(categories, feature, f"category, {len(kept)} values {origin} and {OTHER}")
