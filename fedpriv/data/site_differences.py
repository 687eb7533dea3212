"""Warn where one site has values, or a scale, that other sites lack.

That is how different codes and units show. Sites also differ for real, so these only warn.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fedpriv.data.readers.outcomes import label_values
from fedpriv.data.readers.source import Coded, Field, Source
from fedpriv.scenario.schema import DataConfig

# Beyond this, owners are writers or devices, each with too few records to compare.
_MOST_SITES = 50
_MOST_WARNINGS = 12
_MOST_CODES = 10
_MOST_ARRAY_COLUMNS = 500
_LEAST_ROWS = 8
_LEAST_SHARE = 0.05
_FALSE_ALARMS = 0.002
_TEST = " (test file)"
_REMEDIES = {
    "absent": "If a site does not record it, put it in that site's `drop` and `absent`.",
    "values": "If not, map a site's values with data.clients.NAME.values.",
    "convert": "If not, set data.clients.NAME.convert for a unit, or its `values` for a code.",
    "date_order": "If not, set data.clients.NAME.date_order.",
}


@dataclass(frozen=True, eq=False)
class _Sites:
    names: Sequence[str]
    rows: Sequence[np.ndarray]

    def listed(self, chosen: Sequence[int]) -> str:
        return _listed([self.names[at] for at in chosen])


def site_differences(source: Source, config: DataConfig, *, has_classes: bool) -> list[str]:
    owners = _files(source, config) if config.has_test_files else source.owners
    if owners is None or not 2 <= len(owners.names) <= _MOST_SITES:
        return []
    sites = _Sites(
        owners.names, [np.flatnonzero(owners.codes == at) for at in range(len(owners.names))]
    )
    found = list(_differences(source, sites, config, has_classes))
    if left := len(found[_MOST_WARNINGS:]):
        found[_MOST_WARNINGS:] = [f"{left:,} more columns differ between sites in such ways."]
    return found


def _files(source: Source, config: DataConfig) -> Coded | None:
    """A test file is compared as a site of its own, since it sets the scale for the others."""
    if config.owner is not None or source.is_test is None:
        return source.owners
    if source.owners is None:
        return Coded(source.is_test.astype(np.int64), ("the training file", "the test file"))
    used, codes = np.unique(2 * source.owners.codes + source.is_test, return_inverse=True)
    names = source.owners.names
    return Coded(codes, tuple(names[each // 2] + _TEST * (each % 2) for each in used.tolist()))


def _differences(
    source: Source, sites: _Sites, config: DataConfig, has_classes: bool
) -> Iterator[str]:
    labels, is_text = source.labels, source.texts is not None
    if is_text and not source.label_columns and not has_classes:
        return  # a language model's labels are its texts' lengths
    if has_classes:
        found = [("The label", _lacking(labels.codes, labels.names, sites, is_label=True))]
    else:
        columns = label_values(labels).T
        names = source.label_columns if len(source.label_columns) == len(columns) > 1 else ()
        found = [
            (f"The label {names[at]!r}" if names else "The label", _numbers(values, sites))
            for at, values in enumerate(columns)
        ]
    for title, difference in found:
        if difference:
            yield f"{title} {difference}. Check that the sites record it in the same way."
    for title, field, values in () if is_text else _columns(source):
        difference, remedy = _difference(field, values, sites)
        if difference:
            mend = f" {_REMEDIES[remedy]}" if field and config.clients else ""
            yield f"{title} {difference}. Check that the sites use the same codes and units.{mend}"


def _difference(field: Field | None, values: np.ndarray, sites: _Sites) -> tuple[str | None, str]:
    """How one column differs, and the site's key that would mend it."""
    if empty := _empty(values, sites, field.absent_at if field else ()):
        return empty, "absent"
    if field is not None and field.categories is not None:
        names = (*field.categories, "(other)")
        codes = np.nan_to_num(np.minimum(values, len(names) - 1), nan=-1).astype(np.int64)
        return _lacking(codes, names, sites), "values"
    is_date = field is not None and field.reading == "date"
    return _numbers(values, sites, is_date), "date_order" if is_date else "convert"


def _columns(source: Source) -> Iterator[tuple[str, Field | None, np.ndarray]]:
    if source.fields:
        for field, values in zip(source.fields, source.x.T, strict=True):
            yield f"Column {field.name!r}", field, values
    elif source.x.ndim == 2 and source.x.shape[1] <= _MOST_ARRAY_COLUMNS:
        for at, values in enumerate(source.x.T):
            yield f"Feature {at} (from 0)", None, values.astype(np.float64)
    else:
        flat = source.x.reshape(len(source.x), -1)
        yield "A record's largest value", None, flat.max(axis=1).astype(np.float64)


def _empty(values: np.ndarray, sites: _Sites, absent_at: Sequence[str]) -> str | None:
    filled = [(~np.isnan(values[rows])).mean() for rows in sites.rows]
    empty = [
        at for at, rows in enumerate(sites.rows) if not filled[at] and len(rows) >= _LEAST_ROWS
    ]
    empty = [at for at in empty if sites.names[at].removesuffix(_TEST) not in absent_at]
    return f"has no values at {sites.listed(empty)}" if empty and max(filled) > 0.5 else None


def _lacking(
    codes: np.ndarray, names: Sequence[str], sites: _Sites, *, is_label: bool = False
) -> str | None:
    """The values that some sites never have, although chance would have given them some."""
    own = [codes[rows] for rows in sites.rows]
    counts = np.array([np.bincount(each[each >= 0], minlength=len(names)) for each in own])
    sizes, totals = counts.sum(axis=1), counts.sum(axis=0)
    held = np.maximum(sizes @ (counts > 0), 1)
    # The chance that all of a value's records fall at the sites that have it.
    surprise = totals * np.log(max(sizes.sum(), 1) / held)
    is_lacking = surprise > math.log(len(names) / _FALSE_ALARMS)
    if not is_label:
        is_lacking &= totals >= _LEAST_SHARE * held
    elif sizes.min() >= len(names):
        # One site's own class changes every site's model, however rare it is.
        is_lacking |= (counts > 0).sum(axis=0) == 1
    by_holders = defaultdict(list)
    for code in sorted(np.flatnonzero(is_lacking).tolist(), key=lambda code: -totals[code]):
        by_holders[tuple(np.flatnonzero(counts[:, code]).tolist())].append(names[code])
    said = []
    for holders in sorted(by_holders, key=len)[:3]:
        others = [at for at in np.flatnonzero(sizes).tolist() if at not in holders]
        where = "only at" if len(holders) <= len(others) else "everywhere but at"
        which = sites.listed(min(list(holders), others, key=len))
        said.append(f"{_listed(by_holders[holders])} {where} {which}")
    return f"has {'; '.join(said)}" if said else _disjoint(counts, names, sites)


def _disjoint(counts: np.ndarray, names: Sequence[str], sites: _Sites) -> str | None:
    """A site that shares almost no value with the others, though their values recur."""
    totals = counts.sum(axis=0)
    if totals.sum() < 3 * np.count_nonzero(totals):
        return None
    for at, own in enumerate(counts):
        alone = (own == totals) & (own > 0)
        if _LEAST_ROWS <= own.sum() <= totals.sum() / 2 and own[alone].sum() > 0.9 * own.sum():
            values = [names[code] for code in np.flatnonzero(alone).tolist()]
            return f"has {_listed(values)} only at {sites.listed([at])}"
    return None


def _numbers(values: np.ndarray, sites: _Sites, is_date: bool = False) -> str | None:
    known = ~np.isnan(values)
    distinct = np.unique(values[known])
    if 0 < len(distinct) <= _MOST_CODES and not is_date:
        codes = np.where(known, np.searchsorted(distinct, values), -1)
        return _lacking(codes, [f"{each:g}" for each in distinct], sites)
    # A zero is the same in every unit, and in a sparse column it would hide the other values.
    usable = np.clip(np.where(values == 0, np.nan, values), -1e150, 1e150)
    own = {at: usable[rows][~np.isnan(usable[rows])] for at, rows in enumerate(sites.rows)}
    quantiles = {
        at: np.quantile(each, [0.05, 0.25, 0.5, 0.75, 0.95], method="nearest")
        for at, each in own.items()
        if len(each) >= _LEAST_ROWS
    }
    if len(quantiles) < 2:
        return None
    usual = sorted(quantiles, key=lambda at: quantiles[at][2])[len(quantiles) // 2]
    odd = [at for at, each in quantiles.items() if _are_apart(each, quantiles[usual], is_date)]
    if not odd:
        return None

    def span(at: int) -> str:
        ends = quantiles[at][[0, -1]]
        texts = [_date(end) if is_date else f"{end:.4g}" for end in ends]
        return f"from {texts[0]} to {texts[1]} at {sites.listed([at])}"

    return f"mostly runs {', '.join(map(span, odd[:3]))}, but {span(usual)}"


def _are_apart(first: np.ndarray, second: np.ndarray, is_date: bool) -> bool:
    """Of two sites' quantiles at 5, 25, 50, 75 and 95%."""
    low, high = sorted((first, second), key=lambda each: each[2])
    if low[4] < high[0]:
        return True
    small, large = sorted((abs(low[2]), abs(high[2])))
    if low[3] < high[1] and large > 2 * small and not is_date:
        return True
    narrow, wide = sorted((first, second), key=lambda each: each[4] - each[0])
    # A code for a missing value, such as -999, widens one site's range; so does a smaller unit.
    return bool(wide[4] - wide[0] > 10 * (narrow[4] - narrow[0]) > 0) and (
        wide[3] - wide[1] > 10 * (narrow[3] - narrow[1]) > 0
        or bool(wide[0] < 0 < narrow[0])
        or bool(wide[4] > 100 * abs(narrow[4]))
        or f"{wide[4]:g}".strip("9") == ""
    )


def _date(days: float) -> str:
    return str(np.datetime64("1899-12-30") + np.timedelta64(int(days), "D"))


def _listed(texts: Sequence[str]) -> str:
    shown = ", ".join(repr(text[:40]) for text in texts[:4])
    return f"{shown} and {len(texts) - 4:,} more" if texts[4:] else shown
