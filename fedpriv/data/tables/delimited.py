"""Text tables, in whatever encoding and with whatever separator they were saved."""

import codecs
import csv
import gzip
import io
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from fedpriv.data.readers.bounds import MAX_TABLE_BYTES, require_bytes, require_table
from fedpriv.data.readers.source import ReadError
from fedpriv.data.tables.json_lines import is_json, parse_json_lines
from fedpriv.data.tables.sheet import (
    HEAD_ROWS,
    NoHeaderError,
    Row,
    Sheet,
    has_label,
    is_header,
    sheet_from_rows,
)
from fedpriv.errors import InputError
from fedpriv.scenario.reading import BYTE_ORDER_MARKS
from fedpriv.scenario.schema import DataConfig

_SEPARATORS = ",;\t|"
_BLANK = " \t\r\n\0\x1a\xa0"
_PLAIN_TEXT = re.compile(r"\.txt(\.gz)?$", re.IGNORECASE)
_DIALECT: dict[str, Any] = {"skipinitialspace": True, "strict": True}
_SAMPLE_BYTES = 2**22
_COMMA_NUMBER = re.compile(rb"[-+]?[\d.]+,[\d.]+")


def read_delimited(path: Path, config: DataConfig) -> Sheet:
    return parse_delimited(_content_of(path), str(path), config)


def first_lines(path: Path, config: DataConfig) -> list[str]:
    """The first lines that are not blank, or none if the file is no delimited text."""
    content = _content_of(path)
    if content.startswith((b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return []
    content = _as_utf8(content, str(path), config.encoding)[0]
    if is_json(content, str(path)):
        return []
    sample = content[:_SAMPLE_BYTES].decode(errors="ignore").encode()
    return [line for _, line in islice(_lines(sample), 4 * HEAD_ROWS)]


def _content_of(path: Path) -> bytes:
    require_bytes(path.stat().st_size, MAX_TABLE_BYTES, path)
    content = path.read_bytes()
    if content.startswith(b"\x1f\x8b"):
        return _unpacked(content, path)
    return content


def parse_delimited(content: bytes, title: str, config: DataConfig) -> Sheet:
    content, warnings = _as_utf8(content, title, config.encoding)
    if is_json(content, title):
        sheet = parse_json_lines(content, title)
    elif _has_only_text(content, config):
        rows = _single_cells(content, title)
        sheet = sheet_from_rows(rows, title, config, is_ragged=False, decimal=".")
    elif stated := re.match(rb'"?sep=([,;\t|])"?[ \t]*(?=[\r\n])', content, re.IGNORECASE):
        sheet = _split(content[stated.end() :], stated[1].decode(), title, config)
    else:
        sheet = _split_as_fits(content, title, config)
    return replace(sheet, warnings=warnings + sheet.warnings)


def _has_only_text(content: bytes, config: DataConfig) -> bool:
    """The text is the only column, so a comma in it separates nothing."""
    if config.text is None:
        return False
    if config.header:
        return len(config.header) == 1
    first = content[:1000].strip().splitlines()[:1] or [b""]
    return is_header([first[0].decode(errors="ignore").strip().strip('"')], config)


def _single_cells(content: bytes, title: str) -> Iterator[Row]:
    """A CSV file quotes some of its texts. In any other, each line is a text as it stands."""
    require_table(max(content.count(b"\n"), content.count(b"\r")), 1, title)
    if not _PLAIN_TEXT.search(title):
        with suppress(ReadError):
            return iter([(at, ["\x1f".join(cells)]) for at, cells in _rows(content, "\x1f", title)])
    return ((number, [line]) for number, line in _lines(content))


def _lines(content: bytes) -> Iterator[tuple[int, str]]:
    lines = (line.decode() for line in content.splitlines())
    return ((number, line) for number, line in enumerate(lines, start=1) if line.strip(_BLANK))


def _split_as_fits(content: bytes, title: str, config: DataConfig) -> Sheet:
    """Spaces are tried last, since they also occur within cells."""
    sample = content[:_SAMPLE_BYTES].decode(errors="ignore").encode()
    separator = max(_SEPARATORS, key=lambda each: _fit(sample, each, config.header_terms))
    head = b"\n".join(sample.splitlines()[: 2 * HEAD_ROWS])
    if config.text is not None or not _is_spaced(head):
        return _split(content, separator, title, config)
    rows = _fit(_with_single_spaces(head), " ", None)[1]
    # A comma here is a decimal mark, unless the header that the scenario states fits it.
    if _fit(head, separator, None)[1] <= rows / 2 or (separator != "\t" and not config.header):
        return _split(content, " ", title, config)
    is_aligned = len(re.findall(rb"(?m)^.*?\S  +\S", head)) > rows / 2
    first, second = (" ", separator) if is_aligned else (separator, " ")
    try:
        return _split(content, first, title, config)
    except NoHeaderError:
        raise
    except ReadError:
        with suppress(ReadError):
            return _split(content, second, title, config)
        raise


def _is_spaced(head: bytes) -> bool:
    """Runs of white space divide most lines into equally many cells, and nothing else does."""
    lines = re.sub(rb'"[^"\n]*"', b"x", head).splitlines()
    rows = [line.split() for line in lines if line.strip() and not line.startswith(b"#")]
    width, count = Counter(map(len, rows)).most_common(1)[0] if rows else (0, 0)
    marked = (cell for row in rows for cell in row if re.search(rb"[,;|]", cell))
    return width > 1 and count > len(rows) / 2 and all(map(_COMMA_NUMBER.fullmatch, marked))


def _with_single_spaces(content: bytes) -> bytes:
    spaced = re.sub(rb"[ \t]+", b" ", content)
    return re.sub(rb" (?=[\r\n]|\Z)", b"", spaced)


def _split(content: bytes, separator: str, title: str, config: DataConfig) -> Sheet:
    if separator == " ":
        content = _with_single_spaces(content)
    lines = max(content.count(b"\n"), content.count(b"\r"), 1)
    require_table(lines, content.count(separator.encode()) // lines + 1, title)
    return sheet_from_rows(
        _rows(content, separator, title),
        title,
        config,
        is_ragged=False,
        # Semicolons are what spreadsheets write where the comma is the decimal mark.
        decimal=None if separator == ";" else ".",
    )


def _unpacked(content: bytes, path: Path) -> bytes:
    require_bytes(int.from_bytes(content[-4:], "little"), MAX_TABLE_BYTES, path)
    try:
        with gzip.open(io.BytesIO(content)) as file:
            # The size that the file's last bytes state may be false.
            content = file.read(MAX_TABLE_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ReadError(f"{path} is damaged ({error}). Pack it again.") from None
    require_bytes(len(content), MAX_TABLE_BYTES, path)
    return content


def _as_utf8(content: bytes, title: str, stated: str | None) -> tuple[bytes, tuple[str, ...]]:
    encoding = stated or _unicode_encoding(content)
    warnings: tuple[str, ...] = ()
    if encoding is None:
        encoding = "cp1252"
        warnings = (
            f"{title} is not UTF-8, and was read as Windows-1252. "
            "If its letters look wrong, set data.encoding.",
        )
    try:
        return content.decode(encoding).removeprefix("\ufeff").encode(), warnings
    except UnicodeDecodeError as error:
        row = content[: error.start].count(b"\n") + 1
        raise ReadError(
            f"{title}, row {row}, is not text in a known encoding (tried {encoding}). "
            "Save the table as UTF-8 CSV, or set data.encoding."
        ) from None
    except (LookupError, ValueError):
        raise InputError(
            f"data.encoding: {encoding!r} cannot decode {title}. Use a name such as cp1251 or gbk."
        ) from None


def _unicode_encoding(content: bytes) -> str | None:
    for mark, encoding in BYTE_ORDER_MARKS:
        if content.startswith(mark):
            return encoding
    start = content[:1000]
    if start.count(0) > len(start) / 4:
        return "utf-16-le" if start[1::2].count(0) > start[::2].count(0) else "utf-16-be"
    try:
        content.decode()
    except UnicodeDecodeError:
        return "utf-8" if content.startswith(codecs.BOM_UTF8) else None
    return "utf-8"


def _fit(sample: bytes, separator: str, label: tuple[str, ...] | None) -> tuple[bool, int, int]:
    """How well a separator does: it frees the label's name, and makes many rows of one width."""
    head: list[Row] = []
    with suppress(ReadError):
        head.extend(islice(_rows(sample, separator, ""), HEAD_ROWS))
    widths = Counter(len(cells) for _, cells in head if len(cells) > 1)
    width, rows = widths.most_common(1)[0] if widths else (0, 0)
    return any(has_label(cells, label) for _, cells in head), rows, width


def _rows(content: bytes, separator: str, title: str) -> Iterator[Row]:
    if separator in "\t|" and b'"' in content:
        counts = {line.count(separator.encode()) for line in content.splitlines() if line.strip()}
        if len(counts) == 1 and 0 not in counts:
            return _rows_by_line(content, separator)
    return _quoted_rows(content, separator, title)


def _rows_by_line(content: bytes, separator: str) -> Iterator[Row]:
    """Such files often quote nothing, so a quotation mark that closes no cell is part of a text."""
    for number, line in _lines(content):
        cells = [cell.lstrip(" ") for cell in line.split(separator)]
        if '"' in line:
            with suppress(csv.Error):
                cells = next(csv.reader([line], delimiter=separator, **_DIALECT))
        if "".join(cells).strip(_BLANK):
            yield number, cells


def _quoted_rows(content: bytes, separator: str, title: str) -> Iterator[Row]:
    text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8", newline="")
    reader = csv.reader(text, delimiter=separator, **_DIALECT)
    number = 0
    try:
        for number, cells in enumerate(reader, start=1):
            if "".join(cells).strip(_BLANK):
                yield number, cells
    except csv.Error as error:
        raise ReadError(
            f"{title}, row {number + 1}, has a quotation mark out of place or an overlong cell "
            f'({error}). Close the quotes, and write "" for a mark inside them.'
        ) from None
