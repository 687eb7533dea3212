"""Read a column's cells as dates, and refuse to guess between day, month and year."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fedpriv.data.tables.cells import Cells, matches

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_WEEKDAY = r"(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
_DAY = r"\d\d?(st|nd|rd|th)?"
_DATE = (
    rf"(?i)^({_WEEKDAY})?(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.] ?\d\d?[-/.] ?\d{{4}}"
    rf"|\d\d?/\d\d?/\d\d|{_DAY}[-/. ]{{0,2}}{_MONTH}[-/., ]{{0,2}}(\d\d|\d{{4}})"
    rf"|{_MONTH}[-/. ]{{1,2}}{_DAY}[-/., ]{{1,2}}(\d\d|\d{{4}})|\d{{4}}[-/. ]?{_MONTH}[-/. ]?\d\d?)"
    r"([ T]|[:,] ?\d\d?:|$)"
)
# Rarer forms, each with what rewrites it as one of those above.
_RARE = (
    (r"^(\d{4}) ?[年년] ?(\d\d?) ?[月월] ?(\d\d?) ?[日일]", r"\1-\2-\3"),
    (r"^(\d{4})\. ?(\d\d?)\. ?(\d\d?)\.?( |$)", r"\1-\2-\3\4"),
    (r"^(\d\d?\. ?\d\d?\. ?\d{4})\.( |$)", r"\1\2"),
    (r"^(\d{4})([01]\d)([0-3]\d)T(\d\d)(\d\d)(\d\d)", r"\1-\2-\3T\4:\5:\6"),
    (r"(?i)^[a-z]{3} ([a-z]{3} \d\d?) (\d\d:\d\d:\d\d)( UTC| GMT)? (\d{4})$", r"\1 \4 \2"),
    (r"(?i)(:\d\d(\.\d+)?) (UTC|GMT)$", r"\1"),
)
# Version numbers and sort codes have this form too.
_SHORT = r"^(\d\d?\.\d\d?\.\d\d|\d\d?-\d\d?-\d\d)( |$)"
_COMPACT = r"^(19|20)\d\d[01]\d[0-3]\d$"
_TWO_DIGIT_YEAR = r"^\d\d?[-/.]\d\d?[-/.]\d\d( |$)|\pL[-/. ]?\d\d([ :]|$)"
# Each pattern, with what replaces it to leave only words and numbers between single spaces.
_SPACING = (
    (rf"(?i)^{_WEEKDAY}", ""),
    (r"(?i)(\d)(st|nd|rd|th)\b", r"\1"),
    (rf"(?i)(\d)({_MONTH})", r"\1 \2"),
    (rf"(?i)({_MONTH})(\d)", r"\1 \3"),
    (r"(?i)\bsept\b", "Sep"),
    (r"[-/.,]+ ?", " "),
    (r"^(\S+ \S+ \d+):", r"\1 "),
)
_NAMED = ("%d {} %Y", "%d {} %y", "{} %d %Y", "{} %d %y", "%Y {} %d")
_PLAIN = ("%Y %m %d", *(layout.format(month) for layout in _NAMED for month in ("%b", "%B")))
_ORDERS = {
    "day_first": ("%d %m %Y", "%d %m %y"),
    "month_first": ("%m %d %Y", "%m %d %y"),
    "year_first": ("%y %m %d",),
}
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
# Counting from the spreadsheets' own day 0 makes a date equal to its serial number.
_DAYS_BEFORE_1970 = 25569
_YEAR_2050 = 54789
_DISTINCT_DATES = 12


def holds_dates(parts: Sequence[Cells]) -> bool:
    """Whether a column, over these files, is meant to hold dates."""
    found = sum(
        part.rows_with(matches(_in_usual_forms(part.texts), _DATE) | _short_dates(part))
        for part in parts
    )
    return found > sum(part.rows_with(~part.is_missing) for part in parts) / 2


def days(cells: Cells, order: str | None) -> np.ndarray:
    """Each row's date as a number of days, or NaN where it is missing."""
    readings = {each: _parse(cells, each) for each in ([order] if order else _ORDERS)}
    failures = {each: np.isnan(values) & ~cells.is_missing for each, values in readings.items()}
    best = min(readings, key=lambda each: cells.rows_with(failures[each]))
    if failures[best].any():
        raise cells.error(
            failures[best],
            "is not a date like the others. Write it as 2024-01-31, add it to data.missing, or "
            "list the column in data.drop.",
        )
    for other, values in readings.items():
        differs = ~cells.is_missing & (values != readings[best])
        if failures[other].any() or not differs.any():
            continue
        # Nearly every dd.mm.yy is a valid yy.mm.dd too, but one whose years scatter widely.
        if other != "year_first" or _span(values) < _span(readings[best]) / 2 > 5 * 365:
            choices = " or ".join(each for each in readings if not failures[each].any())
            start = "year" if other == "year_first" else "month"
            raise cells.error(
                differs,
                f"could begin with the {best.removesuffix('_first')} or the {start}. "
                f"Set {cells.sheet.key}.date_order to {choices}.",
            )
    return readings[best][cells.codes]


def century_warning(parts: Sequence[Cells], values: np.ndarray) -> tuple[str, ...]:
    is_short = np.concatenate([matches(part.texts, _TWO_DIGIT_YEAR)[part.codes] for part in parts])
    if not (late := int((values[is_short] >= _YEAR_2050).sum())):
        return ()
    return (
        f"Column {parts[0].name!r}: {late:,} dates with two-digit years were read as 2050 to 2068. "
        "If they are of the last century, write the years in full.",
    )


def _in_usual_forms(texts: pa.Array) -> pa.Array:
    for pattern, replacement in _RARE:
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    return texts


def _span(values: np.ndarray) -> float:
    return float(np.nanmax(values) - np.nanmin(values))


def _short_dates(cells: Cells) -> np.ndarray:
    """Texts such as 22.06.21, if nearly all in the column that look so are dates of one order."""
    is_short = matches(cells.texts, _SHORT) & ~cells.is_missing
    is_padded = matches(cells.texts.filter(is_short), r"^\d\d.\d\d.\d\d").all()
    if not is_short.any() or not (is_padded or is_short.sum() >= _DISTINCT_DATES):
        return np.zeros_like(is_short)
    valid = max((~np.isnan(_parse(cells, order)[is_short])).mean() for order in _ORDERS)
    return is_short & (valid >= 0.9)


def _parse(cells: Cells, order: str) -> np.ndarray:
    values = np.full(len(cells.texts), np.nan)
    usual = _in_usual_forms(cells.texts)
    left = matches(usual, f"{_DATE}|{_SHORT}|{_COMPACT}") & ~cells.is_missing
    spaced: pa.Array = usual
    for pattern, replacement in _SPACING:
        spaced = pc.replace_substring_regex(spaced, pattern, replacement)
    attempts = [(spaced, layout + time) for time in _TIMES for layout in (*_PLAIN, *_ORDERS[order])]
    for texts, layout in [(usual, "ISO8601"), *attempts]:
        if left.any():
            tried = texts.filter(left).to_pylist()
            dates = pd.to_datetime(tried, format=layout, errors="coerce", utc=True).tz_localize(
                None
            )
            since = dates.to_numpy().astype("datetime64[ms]") - np.datetime64(0, "ms")
            values[left] = since / np.timedelta64(1, "D") + _DAYS_BEFORE_1970
            left &= np.isnan(values)
    return values
