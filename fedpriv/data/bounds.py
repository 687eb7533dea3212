"""The stated limits on a source's size, checked before the memory is asked for."""

import math
from collections.abc import Sequence

from fedpriv.data.source import ReadError

MAX_VALUES = 2**30
"""Records × features: 4 GiB as float32."""
MAX_TABLE_BYTES = 2**30
MAX_WORKBOOK_BYTES = 2**28
MAX_CELLS = 100_000_000
MAX_COLUMNS = 20_000
MAX_CLASSES = 10_000
MAX_IMAGE_PIXELS = 50_000_000


def require_values(shape: Sequence[int], what: object) -> None:
    if math.prod(shape) > MAX_VALUES:
        size = " × ".join(f"{length:,}" for length in shape)
        raise ReadError(
            f"{what} holds {size} values, and the limit is {MAX_VALUES:,}. "
            "Use fewer or smaller records."
        )


def require_bytes(size: int, limit: int, what: object) -> None:
    if size > limit:
        raise ReadError(
            f"{what} is larger than the limit of {limit // 2**20:,} MiB when unpacked. "
            "Use a sample of the records."
        )
