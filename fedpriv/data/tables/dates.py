"""Read a column's cells as dates, and refuse to guess between day and month."""

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from fedpriv.data.tables.cells import Cells, matches

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = (
    rf"(?i)^(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{{4}}|\d\d?/\d\d?/\d\d"
    rf"|\d\d?[- ]{_MONTH}[- ]\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})([ T]|$)"
)
_PLAIN = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%d %b %y", "%b %d %Y", "%B %d %Y")
_ORDERS = {"day_first": ("%d %m %Y", "%d %m %y"), "month_first": ("%m %d %Y", "%m %d %y")}
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
# Counting from the spreadsheets' own day 0 makes a date equal to its serial number.
_DAYS_BEFORE_1970 = 25569


def is_date(cells: Cells) -> np.ndarray:
    return matches(cells.texts, _DATE)


def days(cells: Cells, order: str | None) -> np.ndarray:
    """Each row's date as a number of days, or NaN where it is missing."""
    readings = [
        _parse(cells, (*_PLAIN, *_ORDERS[each])) for each in ([order] if order else _ORDERS)
    ]
    failures = [np.isnan(values) & ~cells.is_missing for values in readings]
    best = int(np.argmin([cells.rows_with(failed) for failed in failures]))
    if failures[best].any():
        raise cells.error(
            failures[best],
            "is not a date like the others. Write it as 2024-01-31, add it to data.missing, or "
            "list the column in data.drop.",
        )
    differs = ~cells.is_missing & (readings[0] != readings[-1])
    if differs.any() and not any(failed.any() for failed in failures):
        raise cells.error(
            differs,
            "could begin with the day or the month. "
            "Set data.date_order to day_first or month_first.",
        )
    return readings[best][cells.codes]


def _parse(cells: Cells, layouts: tuple[str, ...]) -> np.ndarray:
    values = np.full(len(cells.texts), np.nan)
    spaced = pc.replace_substring_regex(cells.texts, r"[-/.,] ?", " ")
    attempts = [(spaced, layout + time) for time in _TIMES for layout in layouts]
    left = is_date(cells) & ~cells.is_missing
    for texts, layout in [(cells.texts, "ISO8601"), *attempts]:
        if left.any():
            tried = texts.filter(left).to_pylist()
            dates = pd.to_datetime(tried, format=layout, errors="coerce", utc=True).tz_localize(
                None
            )
            since = dates.to_numpy().astype("datetime64[ms]") - np.datetime64(0, "ms")
            values[left] = since / np.timedelta64(1, "D") + _DAYS_BEFORE_1970
            left &= np.isnan(values)
    return values
