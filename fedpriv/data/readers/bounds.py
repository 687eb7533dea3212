"""The stated limits on a source's size, checked before the memory is asked for."""

import math
from collections.abc import Sequence

from fedpriv.data.readers.source import ReadError
from fedpriv.scenario.lengths import MAX_RECORDS

MAX_VALUES = 2**30
"""Records × features: 4 GiB as float32."""
MAX_TABLE_BYTES = 2**29
MAX_WORKBOOK_BYTES = 2**28
MAX_CELLS = 50_000_000
MAX_COLUMNS = 10_000
MAX_CLASSES = 10_000
MAX_IMAGE_PIXELS = 50_000_000
MAX_TEXT_CHARACTERS = 100_000
MAX_TOKENS = 8192
"""In one text, where the model takes more."""
MAX_TOKEN_VALUES = 2**28
"""Texts × the tokens of the longest: 2 GiB as int64."""


def require_values(
    shape: Sequence[int], what: object, remedy: str = "Use fewer or smaller records"
) -> None:
    if math.prod(shape) > MAX_VALUES or (shape and shape[0] > MAX_RECORDS):
        size = " × ".join(f"{length:,}" for length in shape)
        raise ReadError(
            f"{what} holds {size} values, and the limits are {MAX_RECORDS:,} records and "
            f"{MAX_VALUES:,} values. {remedy}."
        )


def require_bytes(size: int, limit: int, what: object) -> None:
    if size > limit:
        raise ReadError(
            f"{what} is larger than the limit of {limit // 2**20:,} MiB when unpacked. "
            "Use a sample of the records."
        )


def require_table(rows: int, columns: int, what: object) -> None:
    for count, limit, unit in (
        (columns, MAX_COLUMNS, "columns"),
        (rows, MAX_RECORDS, "rows"),
        (rows * columns, MAX_CELLS, "cells"),
    ):
        if count > limit:
            raise ReadError(f"{what} has more than the limit of {limit:,} {unit}. Use fewer.")
