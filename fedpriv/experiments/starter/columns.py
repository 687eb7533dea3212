"""A table's columns in the plain form that the proposals examine."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fedpriv.data.readers.source import folded
from fedpriv.data.tables.categories import read_categories
from fedpriv.data.tables.cells import Cells
from fedpriv.data.tables.dates import holds_dates
from fedpriv.data.tables.labels import gaps
from fedpriv.data.tables.numbers import Numbers, common_mark, mostly_numbers
from fedpriv.data.tables.sheet import Sheet, column_key
from fedpriv.scenario.schema import DataConfig

_MOST_SPELLED = 1000


class _Numerals(Sequence[str]):
    """Numbers as texts, made when they are asked for: a column may have millions."""

    def __init__(self, numbers: np.ndarray) -> None:
        self._numbers = numbers

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice):
            return tuple(_Numerals(self._numbers[at]))
        return str(float(self._numbers[at])).removesuffix(".0")


@dataclass(frozen=True, kw_only=True, eq=False)
class Column:
    name: str
    """As its file spells it."""
    values: Sequence[str]
    """The distinct values. Equal numbers, and texts that differ only in letter case, are one."""
    codes: np.ndarray
    """For each row, an index into `values`, or -1 for a gap."""
    numbers: np.ndarray | None = None
    """For each row of a numeric column, its number or NaN."""
    is_date: bool = False
    stray: tuple[str, ...] = ()
    """The texts in a numeric column that are neither numbers nor known marks of a gap."""

    @classmethod
    def of_numbers(cls, name: str, numbers: np.ndarray, stray: Sequence[str] = ()) -> "Column":
        is_known = np.isfinite(numbers)
        distinct, index = np.unique(numbers[is_known] + 0.0, return_inverse=True)
        codes = np.full(len(numbers), -1)
        codes[is_known] = index
        return cls(
            name=name,
            values=_Numerals(distinct) if distinct[_MOST_SPELLED:].size else _Numerals(distinct)[:],
            codes=codes,
            numbers=np.where(is_known, numbers, np.nan),
            stray=tuple(stray),
        )

    @classmethod
    def of_texts(cls, name: str, texts: Sequence[str | None], codes: np.ndarray) -> "Column":
        """Texts may repeat, and None is a gap. The column is numeric if all are numerals."""
        try:
            numbers = np.array([*(np.nan if t is None else float(t) for t in texts), np.nan])
            return cls.of_numbers(name, numbers[codes])
        except ValueError:
            pass
        spellings = {folded(text): text for text in reversed(texts) if text is not None}
        place = {key: at for at, key in enumerate(spellings)}
        index = np.array([*(-1 if t is None else place[folded(t)] for t in texts), -1])
        return cls(name=name, values=tuple(spellings.values()), codes=index[codes])

    @classmethod
    def joined(cls, parts: Sequence["Column"]) -> "Column":
        """The rows of all the parts, under the first one's name."""
        if not parts[1:]:
            return parts[0]
        filled = [part for part in parts if part.values]
        if all(part.numbers is not None for part in filled):
            gaps_or_numbers = [
                np.full(len(part), np.nan) if part.numbers is None else part.numbers
                for part in parts
            ]
            stray = list(dict.fromkeys(text for part in parts for text in part.stray))
            return cls.of_numbers(parts[0].name, np.concatenate(gaps_or_numbers), stray)
        starts = np.cumsum([0, *(len(part.values) for part in parts)])
        codes = [
            np.where(p.codes < 0, -1, p.codes + at) for p, at in zip(parts, starts, strict=False)
        ]
        texts = [value for part in parts for value in part.values]
        column = cls.of_texts(parts[0].name, texts, np.concatenate(codes))
        return replace(column, is_date=any(part.is_date for part in parts))

    def __len__(self) -> int:
        return len(self.codes)

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.codes[self.codes >= 0], minlength=len(self.values))

    @cached_property
    def shares(self) -> dict[str, float]:
        """Each value's share of the rows that have one."""
        return dict(zip(self.values, (self.counts / max(self.filled, 1)).tolist(), strict=True))

    @cached_property
    def known(self) -> np.ndarray:
        """The numbers, without the gaps."""
        return np.empty(0) if self.numbers is None else self.numbers[self.codes >= 0]

    @property
    def filled(self) -> int:
        return int(self.counts.sum())

    @property
    def is_whole(self) -> bool:
        return self.numbers is not None and bool((self.known == self.known.round()).all())

    def rows_of(self, value: str) -> np.ndarray:
        """1 where a row has the value, 0 where it has another, and NaN for a gap."""
        wanted = [at for at, each in enumerate(self.values) if folded(each) == folded(value)]
        return np.where(self.codes < 0, np.nan, np.isin(self.codes, wanted))

    def only(self, is_kept: np.ndarray) -> "Column":
        if self.numbers is not None:
            return Column.of_numbers(self.name, self.numbers[is_kept], self.stray)
        used, codes = np.unique(np.append(self.codes[is_kept], -1), return_inverse=True)
        return replace(self, values=tuple(self.values[at] for at in used[1:]), codes=codes[:-1] - 1)

    def mapped(self, changes: Mapping[str, str | None]) -> "Column":
        column = Column.of_texts(self.name, [changes.get(v, v) for v in self.values], self.codes)
        return replace(column, stray=tuple(text for text in self.stray if text not in changes))


@dataclass(frozen=True, eq=False)
class Table:
    site: str
    columns: dict[str, Column]
    """By `column_key`, in the file's order. A renamed column is under its new name's key."""
    rows: int

    @classmethod
    def of(cls, site: str, sheet: Sheet, config: DataConfig) -> "Table":
        dropped = set(map(column_key, config.drop))
        read = {
            key: Numbers.of(Cells.of(sheet, position, config.missing))
            for position, key in enumerate(map(column_key, sheet.names))
            if key not in dropped and not key.startswith(("(column ", "unnamed: "))
        }
        categorical = set(map(column_key, (*config.categorical, *config.categories)))
        numeric = {k for k, each in read.items() if k not in categorical and mostly_numbers([each])}
        stated = sheet.stated_decimal or config.decimal
        likely = common_mark(read[key] for key in numeric) or sheet.decimal or "."
        columns = {
            key: _numeric(each, stated or each.evident_mark or likely)
            if key in numeric
            else _textual(each.cells)
            for key, each in read.items()
        }
        return cls(site, columns, len(sheet.row_numbers))

    def changed(self, key: str, column: Column) -> "Table":
        return replace(self, columns=self.columns | {key: column})

    def renamed(self, old: str, new: str) -> "Table":
        return replace(self, columns={new if k == old else k: c for k, c in self.columns.items()})


def holders(tables: Sequence[Table], key: str) -> list[Table]:
    return [table for table in tables if key in table.columns]


def all_keys(tables: Sequence[Table]) -> list[str]:
    """Every column once, in the order of the widest table and then of the others."""
    widest_first = sorted(tables, key=lambda table: -len(table.columns))
    return list(dict.fromkeys(key for table in widest_first for key in table.columns))


def usual_name(tables: Sequence[Table], key: str) -> str:
    """The commonest spelling among the files that have the column under this name."""
    names = Counter(table.columns[key].name for table in holders(tables, key))
    return max(names, key=lambda name: (column_key(name) == key, names[name]))


def pooled(tables: Sequence[Table], key: str) -> Column:
    """The column over all the rows, with gaps at the sites that lack it."""
    name = usual_name(tables, key)
    parts = [
        table.columns.get(key) or Column(name=name, values=(), codes=np.full(table.rows, -1))
        for table in tables
    ]
    return replace(Column.joined(parts), name=name)


def _numeric(read: Numbers, mark: str) -> Column:
    cells = read.cells
    stray = cells.texts.filter(~read.is_number & ~read.is_missing).to_pylist()
    numbers = np.where(read.is_missing, np.nan, read.by_mark[mark])[cells.codes]
    return Column.of_numbers(cells.name, numbers, stray)


def _textual(cells: Cells) -> Column:
    coded = read_categories([replace(cells, is_missing=gaps(cells))])[0]
    is_date = bool(coded.names) and holds_dates([cells])
    return Column(name=cells.name, values=coded.names, codes=coded.codes, is_date=is_date)
