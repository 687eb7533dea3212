"""Excel workbooks. Only stored values are read; formulas and macros are never run."""

import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl

from fedpriv.data.readers.bounds import MAX_WORKBOOK_BYTES, require_bytes, require_table
from fedpriv.data.readers.source import ReadError
from fedpriv.data.tables.sheet import HEAD_ROWS, Row, Sheet, has_label, sheet_from_rows
from fedpriv.errors import InputError, suggestion
from fedpriv.scenario.schema import DataConfig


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
                rows = _rows(page, title)
                return sheet_from_rows(rows, title, config, is_ragged=True, decimal=".")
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
        title for title, head in heads.items() if any(has_label(row, config.label) for row in head)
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


def _rows(page: Any, title: str) -> Iterator[Row]:
    # The size that a sheet states for itself is often wrong.
    page.reset_dimensions()
    cells_read = characters = 0
    for number, values in enumerate(page.iter_rows(values_only=True), start=1):
        cells_read += len(values)
        require_table(number, cells_read // number, title)
        cells = [_text(value) for value in values]
        # A workbook stores a text once, however many cells show it.
        require_bytes(characters := characters + sum(map(len, cells)), MAX_WORKBOOK_BYTES, title)
        if "".join(cells).strip():
            yield number, cells


def _text(value: object) -> str:
    text = "" if value is None else str(value)
    return text.removesuffix(" 00:00:00")
