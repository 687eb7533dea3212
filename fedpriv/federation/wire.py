"""The wire format. A vector travels as one flat array, with its indices if it is sparse."""

import io
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import cast

import numpy as np
from flwr.app import Array, ArrayRecord, Error, Message

from fedpriv.errors import RunError, describe_error
from fedpriv.mechanisms import NonFiniteError, Upload

ARRAYS = "arrays"
"""The record with the model sent to a client, or with the update that it returns."""
CONFIG = "config"
METRICS = "metrics"
RECEIPT = "receipt"
"""The record with the privacy events of a client's turn, for the ledger."""
ANNOUNCED = "announced"
"""The record with the aggregator's public values for this round."""
ROUND = "server-round"
RECORD_COUNT = "num-examples"
COUNT = "count"
"""In a reply's metrics: `Upload.count`, unless it is 0."""
PROXIMAL_MU = "proximal-mu"
LEARNING_RATE_KEYS = ("lr", "learning-rate", "learning_rate")
"""The config keys by which a strategy sets the clients' learning rate for a turn."""

_DIVERGED = 1000  # an error code that Flower does not use


@cache
def _header(dtype: np.dtype, shape: tuple[int, ...]) -> bytes:
    buffer = io.BytesIO()
    description = {"descr": dtype.str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(buffer, description)
    return buffer.getvalue()


def _encode(values: np.ndarray) -> Array:
    """The same as `Array(values)`, with one copy in place of three."""
    data = b"".join((_header(values.dtype, values.shape), np.ascontiguousarray(values).data))
    return Array(str(values.dtype), values.shape, "numpy.ndarray", data)


def _decode(array: Array) -> np.ndarray:
    """A read-only view of a flat array's bytes."""
    dtype, count = np.dtype(array.dtype), array.shape[0]
    return np.frombuffer(array.data, dtype, count, len(array.data) - count * dtype.itemsize)


def pack(vector: Upload | np.ndarray) -> ArrayRecord:
    if isinstance(vector, np.ndarray):
        vector = Upload.whole(vector)
    record = ArrayRecord()
    record["values"] = _encode(vector.values)
    if vector.indices is not None:
        record["indices"] = _encode(vector.indices)
    return record


def unpack(record: ArrayRecord, size: int) -> Upload:
    """`size` is the length of the dense vector."""
    indices = _decode(record["indices"]) if "indices" in record else None
    return Upload(values=_decode(record["values"]), indices=indices, size=size)


def unpack_dense(record: ArrayRecord) -> np.ndarray:
    return _decode(record["values"])


def vector_of(message: Message, size: int) -> Upload:
    """The model in a message to a client, or the update in its reply."""
    return unpack(cast(ArrayRecord, message.content[ARRAYS]), size)


def record_count(reply: Message) -> int:
    return cast(int, reply.content[METRICS][RECORD_COUNT])


def count_of(reply: Message) -> float:
    return cast(float, reply.content[METRICS].get(COUNT, 0.0))


def announcement_of(message: Message) -> dict[str, float]:
    content = message.content
    return dict(cast(dict[str, float], content[ANNOUNCED])) if ANNOUNCED in content else {}


def error_reply(error: Exception, message: Message) -> Message:
    code = _DIVERGED if isinstance(error, NonFiniteError) else 0
    return Message(Error(code, describe_error(error)), reply_to=message)


def checked(
    replies: Iterable[Message], names: Sequence[str], round_number: int
) -> Iterator[Message]:
    """The replies, up to one that holds an error, which is raised under its client's name."""
    for reply in replies:
        if reply.has_error():
            kind = NonFiniteError if reply.error.code == _DIVERGED else RunError
            name = names[reply.metadata.src_node_id]
            raise kind(f"client {name} failed in round {round_number}: {reply.error.reason}")
        yield reply
