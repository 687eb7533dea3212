"""Find the columns and values that a scenario names, or offer the nearest."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from fedpriv.data.readers.source import folded, natural_order
from fedpriv.data.tables.categories import without_point
from fedpriv.data.tables.cells import Cells
from fedpriv.data.tables.numbers import Numbers
from fedpriv.data.tables.sheet import column_key, tidy

SLIP = 0.8
"""How alike two texts are, by difflib's ratio, before one is taken for a slip of the other."""
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?")
_MOST_LISTED = 12
_MOST_COMPARED = 5_000


def as_text(value: object) -> str:
    """A scenario's value as a cell would hold it."""
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else without_point(tidy(str(value)))


class ValueIndex:
    """Finds a value among a column's texts, in any letter case. Numbers go by their worth."""

    def __init__(self, cells: Cells) -> None:
        self._cells = cells
        self._texts = [without_point(text) for text in cells.texts.to_pylist()]
        self._by_text = _places(map(folded, self._texts))

    @cached_property
    def _by_number(self) -> Mapping[object, list[int]]:
        numbers = Numbers.of(self._cells)
        return _places(numbers.by_mark[numbers.likely_mark].tolist())

    def equal_to(self, value: str) -> list[int]:
        """Places in `Cells.texts`."""
        wanted = folded(as_text(value))
        found = self._by_text.get(wanted, [])
        # A code with leading zeros, such as 007, is text.
        if not _NUMBER.fullmatch(wanted) or re.match(r"0\d", wanted):
            return found
        return found + self._by_number.get(float(wanted), [])

    def spelled_as(self, value: str) -> list[int]:
        return [at for at in self.equal_to(value) if self._texts[at] == as_text(value)]


def _places(keys: Iterable[object]) -> dict[object, list[int]]:
    places: dict[object, list[int]] = {}
    for at, key in enumerate(keys):
        places.setdefault(key, []).append(at)
    return places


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
