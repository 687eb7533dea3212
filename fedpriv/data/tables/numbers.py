"""Read a column's cells as numbers, with either decimal mark, and refuse to guess between them."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedpriv.data.tables.cells import Cells, among, matches

_OTHER_MARK = {".": ",", ",": "."}
# These are categories in a column of texts, but stand for a gap among numbers.
_GAPS = ("none", "missing", "-", "--", "–", "—", ".")
_WITH_UNIT = re.compile(r"[-+(]?([$€£¥] ?)?[-+]?[\d.,' ]*\d( ?[%$€£¥]| ?[°µ]?[^\W\d_]{1,10})?")
_UNIT_SAMPLE = 200


@dataclass(frozen=True, eq=False)
class Numbers:
    """The value of each distinct text under each decimal mark; NaN where it has none."""

    cells: Cells
    by_mark: dict[str, np.ndarray]
    is_missing: np.ndarray
    unit: str

    @classmethod
    def of(cls, cells: Cells) -> "Numbers":
        texts, unit = _without_unit(cells)
        # Accountants write a negative number in brackets, and some systems end it with the sign.
        if matches(texts, r"[)-]$").any():
            texts = pc.replace_substring_regex(texts, r"^(?:\((.+)\)|(.*\d)-)$", r"-\1\2")
        by_mark = {mark: _parse(texts, mark) for mark in _OTHER_MARK}
        return cls(cells, by_mark, cells.is_missing | among(cells.texts, _GAPS), unit)

    def fits(self, mark: str) -> np.ndarray:
        return ~np.isnan(self.by_mark[mark]) & ~self.is_missing

    @property
    def is_number(self) -> np.ndarray:
        return self.fits(".") | self.fits(",")

    @property
    def evident_mark(self) -> str | None:
        """The decimal mark under which more of the rows are numbers, if one is."""
        point, comma = (self.cells.rows_with(self.fits(mark)) for mark in ".,")
        return None if point == comma else "." if point > comma else ","

    @property
    def likely_mark(self) -> str:
        """The mark to go by where an ambiguous number need not stop the run."""
        return self.cells.sheet.stated_decimal or self.evident_mark or "."

    def values(self, stated: str | None, likely: str | None) -> np.ndarray:
        """A value for each row. `likely` is the mark that the file's other columns use."""
        mark = self.cells.sheet.stated_decimal or stated or self.evident_mark or likely
        if mark is None:
            point, comma = self.by_mark["."], self.by_mark[","]
            differs = self.fits(".") & self.fits(",") & (point != comma)
            if self.cells.sheet.decimal == ".":
                differs &= matches(self.cells.texts, ",")
            if differs.any():
                raise self.cells.error(
                    differs,
                    "could have a decimal mark or a thousands separator. "
                    f'Set {self.cells.sheet.key}.decimal to "." or ",".',
                )
            mark = "."
        values = np.where(self.is_missing, np.nan, self.by_mark[mark])
        if (stray := ~np.isfinite(values) & ~self.is_missing).any():
            hint = f" with {mark!r} as its decimal mark" if self.is_number[stray].any() else ""
            raise self.cells.error(
                stray,
                f"is not a finite number{hint}, though the column is numeric. Correct it, add it "
                "to data.missing, or list the column in data.categorical or data.drop.",
            )
        # Adding zero turns -0 into 0, so that both hash alike.
        return (values + 0.0)[self.cells.codes]


def mostly_numbers(parts: Sequence[Numbers]) -> bool:
    """Whether a column, over all its files, is meant to hold numbers."""
    found = sum(part.cells.rows_with(part.is_number) for part in parts)
    return found > sum(part.cells.rows_with(~part.is_missing) for part in parts) / 2


def common_mark(columns: Iterable[Numbers]) -> str | None:
    """The decimal mark of a file's numeric columns, if all that show one agree."""
    marks = {column.evident_mark for column in columns} - {None}
    return marks.pop() if len(marks) == 1 else None


def _parse(texts: pa.Array, mark: str) -> np.ndarray:
    point, group = re.escape(mark), f"[{_OTHER_MARK[mark]} '’]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)"
    fits = matches(texts, rf"^[-+]?({whole}({point}\d*)?|{point}\d+)([eE][-+]?\d{{1,3}})?$")
    plain = pc.replace_substring_regex(texts.filter(fits), rf"^\+|{group}", "")
    values = np.full(len(texts), np.nan)
    values[fits] = pc.replace_substring(plain, mark, ".").cast(pa.float64()).to_numpy()
    return values


def _without_unit(cells: Cells) -> tuple[pa.Array, str]:
    """Take off a currency sign or unit, if most of the cells have the same one."""
    sample = cells.texts.filter(~cells.is_missing)[:_UNIT_SAMPLE].to_pylist()
    found = (_WITH_UNIT.fullmatch(text[:60]) for text in sample)
    units = Counter((match[1] or match[2] or "").strip() for match in found if match)
    unit, count = units.most_common(1)[0] if units else ("", 0)
    if not unit or count <= len(sample) / 2:
        return cells.texts, ""
    sign = re.escape(unit)
    pattern = rf"{sign} ?| ?{sign}$" if unit in "$€£¥" else rf" ?{sign}$"
    return pc.replace_substring_regex(cells.texts, pattern, "", max_replacements=1), unit
