"""Excel workbooks. Only stored values are read; formulas and macros are never run."""

import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from decimal import Decimal
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl
import pyarrow as pa

from fedpriv.data.readers.bounds import MAX_WORKBOOK_BYTES, require_bytes, require_table
from fedpriv.data.readers.source import ReadError
from fedpriv.data.tables.sheet import HEAD_ROWS, Row, Sheet, is_header, sheet_from_rows
from fedpriv.errors import InputError, suggestion
from fedpriv.scenario.schema import DataConfig

Displays = dict[int, dict[int, str]]
"""By column and then by row number, the cells that are shown otherwise than they are stored."""

_LITERAL = re.compile(r'"([^"]*)"|\\(.)|\[\$([^\]-]*)[^\]]*\]|\[[^\]]*\]|[_*].')


def read_workbook(path: Path, config: DataConfig) -> Sheet:
    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        require_bytes(unpacked, MAX_WORKBOOK_BYTES, path)
        # openpyxl warns of every style and extension that it skips.
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
            with closing(book):
                page = _choose_page(book.worksheets, path, config)
                title = f"{path} (sheet {page.title!r})"
                displays: Displays = defaultdict(dict)
                rows = _rows(page, title, displays)
                sheet = sheet_from_rows(rows, title, config, is_ragged=True, decimal=".")
                return _with_displays(sheet, displays)
    except (ReadError, InputError):
        raise
    except Exception as error:  # openpyxl passes on whatever its parsers raise
        raise ReadError(
            f"{path} is not a readable xlsx workbook ({error}). Save it again, or as CSV."
        ) from None


def _choose_page(pages: list[Any], path: Path, config: DataConfig) -> Any:
    by_title = {page.title: page for page in pages}
    if config.sheet is not None:
        if config.sheet not in by_title:
            raise InputError(
                f"data.sheet: {path} has no sheet {config.sheet!r}. "
                f"{suggestion(config.sheet, by_title)}"
            )
        return by_title[config.sheet]
    heads = {
        title: [cells for _, cells in islice(_rows(page, str(path)), HEAD_ROWS)]
        for title, page in by_title.items()
        if page.sheet_state == "visible"
    }
    labelled = [
        title for title, head in heads.items() if any(is_header(row, config) for row in head)
    ]
    sizes = {title: sum(map(len, heads[title])) for title in labelled or heads}
    largest = max(sizes, key=lambda title: sizes[title])
    # A small sheet that names the label is a list of the columns; a second full one is data.
    if rivals := [title for title in labelled if sizes[title] > sizes[largest] / 2][1:]:
        raise InputError(
            f"data.sheet: {path} has several sheets with the label column, such as "
            f"{labelled[0]!r} and {rivals[0]!r}. Name the one to read."
        )
    return by_title[largest]


def _rows(page: Any, title: str, displays: Displays | None = None) -> Iterator[Row]:
    # The size that a sheet states for itself is often wrong.
    page.reset_dimensions()
    cells_read = characters = 0
    for number, row in enumerate(page.iter_rows(), start=1):
        cells_read += len(row)
        require_table(number, cells_read // number, title)
        cells = [_text(cell.value) for cell in row]
        # A workbook stores a text once, however many cells show it.
        require_bytes(characters := characters + sum(map(len, cells)), MAX_WORKBOOK_BYTES, title)
        if displays is not None:
            for position, cell in enumerate(row):
                if type(cell.value) in (int, float) and (shown := _displayed(cell)):
                    displays[position][number] = shown
        if "".join(cells).strip():
            yield number, cells


def _with_displays(sheet: Sheet, displays: Displays) -> Sheet:
    columns = {}
    for position, shown in displays.items():
        if position < len(sheet.columns):
            stored = sheet.columns[position].to_pylist()
            texts = list(map(shown.get, sheet.row_numbers.tolist(), stored))
            columns[position] = pa.chunked_array([texts], pa.string())
    return replace(sheet, displays=columns)


def _displayed(cell: Any) -> str | None:
    """A number with its format's percent sign, currency or letters, and with all its digits."""
    try:
        template, is_percent, digits = _layout(cell.number_format)
    except IndexError:  # the cell names a style that the workbook lacks
        return None
    if template is None:
        return None
    if is_percent:
        return template.format(format(Decimal(f"{100 * cell.value:.15g}"), "f"))
    if not digits:
        return template.format(cell.value)
    if cell.value < 0 or cell.value % 1:
        return None
    text = str(int(cell.value)).zfill(digits)
    return template.format(text[: len(text) - digits + 1], *text[len(text) - digits + 1 :])


@lru_cache(maxsize=256)
def _layout(number_format: str) -> tuple[str | None, bool, int]:
    """A template for `str.format`, whether it is a percentage, and the digits of a code."""
    positive = number_format.partition(";")[0][:100]
    if "%" in _LITERAL.sub("", positive):
        return "{}%", True, 0
    plain = _LITERAL.sub(lambda match: "".join(filter(None, match.groups())), positive)
    if sign := re.search("[$€£¥%]", plain):
        return "{}%" if sign[0] == "%" else sign[0] + "{}", False, 0
    is_whole = re.fullmatch(r"[ -]*0[0 -]*", _LITERAL.sub("", positive))
    if is_whole and re.fullmatch(r"[\w /-]+", plain) and plain.strip("0 "):
        return plain.strip().replace("0", "{}"), False, plain.count("0")
    return None, False, 0


def _text(value: object) -> str:
    text = "" if value is None else str(value)
    return text.removesuffix(" 00:00:00")
