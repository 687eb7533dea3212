"""JSON Lines: one object a line, whose keys are the columns. A JSON list of objects reads alike."""

import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from fedpriv.data.readers.bounds import require_table
from fedpriv.data.readers.source import ReadError
from fedpriv.data.tables.sheet import Sheet, tidy

_OPENING = re.compile(rb'\s*(\[\s*)?\{\s*("[^\n]*?"\s*:|\})')
_NAMES = re.compile(r"\.(jsonl?|ndjson)(\.gz)?$", re.IGNORECASE)
_SPACE = re.compile(r"[\s\x1a\ufeff]*")
_SURROGATE = re.compile("[\ud800-\udfff]")
_AT_ONCE = 20_000
_DEEPEST = 3
_FORM = 'Write one object a line, such as {"text": "Hello", "label": 1}.'
# Numbers stay as they were written, so that they are read as in any other table.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str, strict=False)


def is_json(content: bytes, title: str) -> bool:
    return bool(_OPENING.match(content[:10_000]) or _NAMES.search(title))


def parse_json_lines(content: bytes, title: str) -> Sheet:
    """`content` is UTF-8. The keys of an inner object become columns such as `user.id`."""
    chunks: dict[str, list[pa.Array]] = {}
    lines: list[int] = []
    batch: list[dict[str, str | None]] = []
    nested: dict[str, None] = {}

    def flush() -> None:
        for name in dict.fromkeys(name for row in batch for name in row):
            chunks.setdefault(name, [pa.nulls(len(lines) - len(batch), pa.string())])
            require_table(len(lines), len(chunks), title)
        for name, column in chunks.items():
            column.append(_as_array([row.get(name) for row in batch]))
        batch.clear()

    for line, record in _objects(content.decode(), title):
        lines.append(line)
        batch.append(dict(_cells(record, "", nested, _DEEPEST)))
        if len(batch) == _AT_ONCE:
            flush()
    flush()
    if not chunks:
        raise ReadError(f"{title} has no object with a plain value. {_FORM}")
    return Sheet(
        title=title,
        names=tuple(tidy(name) or f"(column {at})" for at, name in enumerate(chunks, start=1)),
        columns=tuple(pa.chunked_array(each, pa.string()) for each in chunks.values()),
        row_numbers=np.array(lines),
        decimal=".",
        warnings=tuple(
            f"Column {name[:60]!r} of {title} holds lists or structures, and those were left out."
            for name in list(nested)[:10]
        ),
    )


def _objects(text: str, title: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object, with the line on which it begins."""

    def past_space(at: int) -> int:
        return found.end() if (found := _SPACE.match(text, at)) else at

    at, line, counted = past_space(0), 1, 0
    if is_list := text.startswith("[", at):
        at = past_space(at + 1)
    while at < len(text) and not (is_list and text.startswith("]", at)):
        line, counted = line + text.count("\n", counted, at), at
        try:
            record, at = _DECODER.raw_decode(text, at)
        except (json.JSONDecodeError, RecursionError) as error:
            fault = getattr(error, "msg", "it is nested too deeply").removesuffix(" at")
            raise ReadError(f"{title}, row {line}, is not JSON ({fault}). {_FORM}") from None
        if not isinstance(record, dict):
            raise ReadError(f"{title}, row {line}, is not an object. {_FORM}")
        yield line, record
        at = past_space(at)
        if text.startswith(",", at):
            at = past_space(at + 1)
    if is_list and (at == len(text) or past_space(at + 1) < len(text)):
        raise ReadError(f"{title} does not end with its list's closing bracket. Export it again.")


def _cells(
    record: dict[str, Any], prefix: str, nested: dict[str, None], depth: int
) -> Iterator[tuple[str, str | None]]:
    for key, value in record.items():
        name = _SURROGATE.sub("\ufffd", prefix + key)
        if isinstance(value, dict) and depth:
            yield from _cells(value, f"{name}.", nested, depth - 1)
        elif isinstance(value, list | dict):
            nested[name] = None
        else:
            yield name, json.dumps(value) if isinstance(value, bool) else value


def _as_array(cells: list[str | None]) -> pa.Array:
    """JSON can hold half of a character, as when a text was cut within an emoji."""
    try:
        return pa.array(cells, pa.string())
    except UnicodeEncodeError:
        return pa.array([cell and _SURROGATE.sub("\ufffd", cell) for cell in cells], pa.string())
