"""Write files so that a crash leaves the old content or the new, never a part; checksums."""

import csv
import io
import os
import zlib
from collections.abc import Iterable
from pathlib import Path

_BLOCK_BYTES = 1 << 20


def write_atomically(path: Path, content: bytes | str) -> None:
    """Replace `path` in one step, after the content has reached the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def checksum(content: bytes | memoryview, before: int = 0) -> int:
    """The CRC-32, continued from that of what came `before`. It shows accidents, not tampering."""
    return zlib.crc32(content, before)


def checksum_of_file(path: Path, offset: int = 0, length: int | None = None) -> int | None:
    """That of the file, or of a part of it. None if it is missing, unreadable or too short."""
    total = 0
    try:
        with path.open("rb") as file:
            left = path.stat().st_size - offset if length is None else length
            file.seek(offset)
            while left > 0 and (block := file.read(min(left, _BLOCK_BYTES))):
                total, left = checksum(block, total), left - len(block)
    except OSError:
        return None
    return None if left else total


def spreadsheet_safe(text: str) -> str:
    """Keep a user's text from being run as a formula when a CSV file is opened."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """The rows as CSV, with no text that a spreadsheet would run."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [spreadsheet_safe(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return text.getvalue()
