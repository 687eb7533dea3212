"""How a model that regroups its batch says which record each part of a layer's input is from.

DP-SGD reads this while the layers run, to add up each record's own gradient.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from torch import Tensor

_RECORDS: ContextVar[Tensor | None] = ContextVar("records", default=None)


@contextmanager
def laid_out(records: Tensor) -> Iterator[None]:
    """Declare the record numbers along the leading axes of every layer called in this block.

    `records` has the shape (sequences,) for some of the batch's sequences, (tokens,) for a list of
    tokens, or (rows, positions) for sequences packed into rows. Padding may be marked with -1.
    """
    token = _RECORDS.set(records)
    try:
        yield
    finally:
        _RECORDS.reset(token)


def current_layout() -> Tensor | None:
    """What `laid_out` declared, or None where the first axis is the batch's records in order."""
    return _RECORDS.get()
