"""Find the columns and values that a scenario names, or offer the nearest."""

import difflib
from collections.abc import Iterable, Sequence

import numpy as np

from fedpriv.data.readers.source import folded, natural_order
from fedpriv.data.tables.categories import without_point
from fedpriv.data.tables.cells import Cells
from fedpriv.data.tables.numbers import Numbers
from fedpriv.data.tables.sheet import column_key, tidy

_MOST_LISTED = 12
_MOST_COMPARED = 5_000


def as_text(value: object) -> str:
    """A scenario's value as a cell would hold it."""
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else without_point(tidy(str(value)))


def equal_to(cells: Cells, value: str) -> np.ndarray:
    """Which texts are the value, whatever their letter case. Numbers go by what they are worth."""
    wanted = folded(as_text(value))
    found = np.array([folded(without_point(text)) == wanted for text in cells.texts.to_pylist()])
    # A code with leading zeros, such as 007, is text.
    if not wanted.startswith("0") or not wanted[1:2].isdigit():
        try:
            number = float(wanted)
        except ValueError:
            return found
        numbers = Numbers.of(cells)
        found |= numbers.by_mark[numbers.likely_mark] == number
    return found


def distinct_values(parts: Iterable[Cells]) -> list[str]:
    found = {
        without_point(text)
        for part in parts
        for text in part.texts.filter(~part.is_missing)[:_MOST_COMPARED].to_pylist()
    }
    return sorted(found, key=natural_order)


def nearest(name: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    keys = {column_key(choice): choice for choice in choices}
    found = difflib.get_close_matches(column_key(name), keys, n=1, cutoff=cutoff)
    return keys[found[0]] if found else None


def offer(name: str, choices: Sequence[str]) -> str:
    """The nearest choice, or else the first few."""
    if (near := nearest(name, choices)) is not None:
        return f"Did you mean {near[:60]!r}?"
    shown = ", ".join(repr(each[:40]) for each in choices[:_MOST_LISTED])
    return f"It has {shown or 'none'}{', …' if choices[_MOST_LISTED:] else ''}."
