"""A table's cells under their column names, whatever the file's format."""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice, pairwise

import numpy as np
import pyarrow as pa

from fedpriv.data.readers.bounds import require_table
from fedpriv.data.readers.source import ReadError
from fedpriv.data.tables.conditions import possible_columns
from fedpriv.scenario.schema import DataConfig

Row = tuple[int, list[str]]
"""A row's number, as an editor or a spreadsheet shows it, and its cells."""

HEAD_ROWS = 50
_CELLS_AT_ONCE = 100_000
_PLAIN_FORMS = (
    {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}  # full-width letters and digits
    | dict.fromkeys(map(ord, "\0\x1a\u200b\u200e\u200f\ufeff"))
    | {ord("−"): "-"}
)


class NoHeaderError(ReadError):
    """The table begins with a record."""

    def __init__(self, title: str, row: Row) -> None:
        self.width = len(row[1])
        super().__init__(
            f"{title}, row {row[0]}, looks like a record, not a header. Add a header row, or list "
            f"the names of the {self.width} columns in data.header."
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class Sheet:
    title: str
    """The file, as messages name it."""
    names: tuple[str, ...]
    columns: tuple[pa.ChunkedArray, ...]
    row_numbers: np.ndarray
    decimal: str | None = None
    """The decimal mark that the format makes likely."""
    displays: Mapping[int, pa.ChunkedArray] = field(default_factory=dict)
    """By position, the columns that a workbook shows otherwise than it stores them."""
    warnings: tuple[str, ...] = ()
    site: str | None = None
    """Its name in `data.clients`."""
    is_test: bool = False
    """The scenario gave this file as test records."""
    stated_decimal: str | None = None
    """The site's own `decimal`. Like its `date_order`, it overrides the one for all files."""
    date_order: str | None = None
    missing: tuple[object, ...] = ()
    """What means missing at this site alone."""
    absent: tuple[str, ...] = ()
    """The columns that the file lacks, and that were added empty."""

    def __post_init__(self) -> None:
        if not len(self.row_numbers):
            raise ReadError(f"{self.title} has a header but no records. Export it again.")

    @property
    def key(self) -> str:
        """The scenario's section for this file's own settings."""
        return "data" if self.site is None else f"data.clients.{self.site}"

    def position(self, name: str | None) -> int | None:
        keys = [column_key(each) for each in self.names]
        return keys.index(column_key(name)) if name and column_key(name) in keys else None

    def only(self, is_kept: np.ndarray) -> "Sheet":
        """The same, with the marked rows alone."""
        return replace(
            self,
            columns=tuple(column.filter(is_kept) for column in self.columns),
            displays={at: column.filter(is_kept) for at, column in self.displays.items()},
            row_numbers=self.row_numbers[is_kept],
        )

    def with_names(self, names: Mapping[int, str]) -> "Sheet":
        """The columns at these positions alone, under these names."""
        kept = sorted(names)
        return replace(
            self,
            names=tuple(names[at] for at in kept),
            columns=tuple(self.columns[at] for at in kept),
            displays={new: self.displays[at] for new, at in enumerate(kept) if at in self.displays},
        )

    def with_column(self, position: int, cells: pa.Array, shown: pa.Array | None = None) -> "Sheet":
        columns, displays = list(self.columns), dict(self.displays)
        columns[position] = pa.chunked_array([cells])
        displays.pop(position, None)
        if shown is not None:
            displays[position] = pa.chunked_array([shown])
        return replace(self, columns=tuple(columns), displays=displays)

    def with_empty(self, name: str) -> "Sheet":
        empty = pa.chunked_array([pa.nulls(len(self.row_numbers), pa.string())])
        return replace(
            self,
            names=(*self.names, tidy(name)),
            columns=(*self.columns, empty),
            absent=(*self.absent, tidy(name)),
        )


def tidy(text: str) -> str:
    """One form for texts that look alike: composed accents, plain characters, single spaces."""
    return " ".join(unicodedata.normalize("NFC", text).translate(_PLAIN_FORMS).split())


def column_key(name: str) -> str:
    """Column names match whatever their letter case, and with a space, `-` or `_` alike."""
    return re.sub(r"(?<=\w)[ _-]+(?=\w)", " ", tidy(name).casefold())


def has_label(cells: Sequence[str], label: str | Sequence[str] | None) -> bool:
    """Whether this row could be the header of a table with that `data.label`."""
    named = [column_key(cell) for cell in cells if cell.strip()]
    return len(named) > 1 and any(column_key(name) in named for name in possible_columns(label))


def is_header(cells: Sequence[str], config: DataConfig) -> bool:
    """Whether this row could be the header. A table of texts may have no other column."""
    if len(cells) == 1 and config.text is not None:
        return column_key(cells[0]) == column_key(config.text)
    return has_label(cells, config.header_terms)


def sheet_from_rows(
    rows: Iterator[Row], title: str, config: DataConfig, *, is_ragged: bool, decimal: str | None
) -> Sheet:
    """Find the header among rows that are not blank. Ragged rows omit their empty last cells."""
    head = list(islice(rows, HEAD_ROWS))
    if not head:
        raise ReadError(f"{title} is empty. Export it again.")
    start = 0 if config.header else _header_position(head, title, config) + 1
    header = config.header or head[start - 1][1]
    names = [tidy(name) for name in header]
    while names[1:] and not names[-1]:
        names.pop()
    width = len(names)
    require_table(1, width, title)

    def records() -> Iterator[Row]:
        for number, cells in chain(head[start:], rows):
            # Files that were joined repeat their header.
            if cells == header and width > 1:
                continue
            if len(cells) != width:
                cells = _fitted(cells, names, f"{title}, row {number}", is_ragged)
            yield number, cells

    columns, numbers = _as_columns(records(), width, title)
    return Sheet(
        title=title,
        names=tuple(name or f"(column {place})" for place, name in enumerate(names, start=1)),
        columns=columns,
        row_numbers=numbers,
        decimal=decimal,
    )


def _fitted(cells: list[str], names: list[str], place: str, is_ragged: bool) -> list[str]:
    width = len(names)
    if len(cells) < width and not is_ragged:
        raise ReadError(
            f"{place} has {len(cells)} cells for {width} columns, and ends before column "
            f"{names[len(cells)]!r}. Complete the row, or delete it."
        )
    if "".join(cells[width:]).strip():
        raise ReadError(
            f"{place} has cells beyond the last column, {names[-1]!r}. Name every column, "
            "and put quotes around a value that contains the separator."
        )
    return (cells + [""] * width)[:width]


def _header_position(head: list[Row], title: str, config: DataConfig) -> int:
    # The first cell is not counted: a title fills it, and a header above row numbers does not.
    filled = [sum(bool(cell.strip()) for cell in cells[1:]) for _, cells in head]
    labelled = [place for place, (_, cells) in enumerate(head) if is_header(cells, config)]
    if labelled:
        return max(labelled, key=lambda place: filled[place])
    place = filled.index(max(filled))
    if _is_record(head[place][1], [cells for _, cells in head[place + 1 :]]):
        raise NoHeaderError(title, head[place])
    return place


def _is_record(cells: list[str], below: list[list[str]]) -> bool:
    """Most of its cells recur in their column, or are numbers that do not count up as names do."""
    numbers = [cell for cell in cells if re.fullmatch(r"-?[0-9]{1,18}([.,][0-9eE+-]+)?", cell)]
    if numbers[1:] and all(map(str.isdigit, numbers)):
        steps = {int(after) - int(before) for before, after in pairwise(numbers)}
        numbers = [] if steps == {1} else numbers
    seen = {pair for row in below if row != cells for pair in enumerate(row)}
    values = set(numbers)
    return sum(pair in seen or pair[1] in values for pair in enumerate(cells)) > len(cells) / 2


def _as_columns(
    records: Iterator[Row], width: int, title: str
) -> tuple[tuple[pa.ChunkedArray, ...], np.ndarray]:
    """Move the cells into Arrow a batch at a time, since Python strings take ten times the room."""
    chunks: list[list[pa.Array]] = [[] for _ in range(width)]
    numbers = [np.empty(0, dtype=np.int64)]
    total = 0
    while batch := list(islice(records, max(_CELLS_AT_ONCE // width, 200))):
        require_table(total := total + len(batch), width, title)
        numbers.append(np.array([number for number, _ in batch]))
        by_column = zip(*(cells for _, cells in batch), strict=True)
        for column, cells in zip(chunks, by_column, strict=True):
            column.append(pa.array(cells, pa.string()))
    return tuple(pa.chunked_array(each, pa.string()) for each in chunks), np.concatenate(numbers)
