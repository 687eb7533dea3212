"""Check and sum uploads where they are made, in groups that depend on the cohort alone.

Floating-point sums depend on their order. Fixed groups give the same bits on any grid, with any
number of workers, whether or not an attack also looks at single uploads.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import cast

import numpy as np
from flwr.app import Message, MessageType

from fedpriv.errors import RunError
from fedpriv.federation import wire
from fedpriv.mechanisms.aggregators import Aggregator
from fedpriv.mechanisms.upload import Upload, check_upload

SUM = "sum"
"""In a message's config: the upload is to be summed. In a reply: the group's sum."""
KEEP_UPLOAD = "keep-upload"
"""In a message's config: the single upload is wanted too, for a recording."""

Decode = Callable[[Upload, int, int | None], Upload]
"""A defence's step at the server, from an upload, its round and its client, or None for a mean."""

_WORK_PER_GROUP = 1500  # records processed; below this, carrying the model costs as much
_VALUES_PER_GROUP = 1 << 23  # a group's uploads are all in memory when someone wants each one


def group_sizes(work: Sequence[int], parameters: int) -> list[int]:
    """Cut a cohort into near-equal runs, whose number is a power of two to suit most machines."""
    wanted = max(
        round(sum(work) / _WORK_PER_GROUP), 1 + len(work) * parameters // _VALUES_PER_GROUP
    )
    count = min(len(work), 1 << (wanted - 1).bit_length())
    return [(len(work) + index) // count for index in range(count)]


def receive(
    exchanges: Iterable[tuple[Message, Message]],
    aggregator: Aggregator,
    parameters: int,
    decode: Decode | None = None,
) -> list[Message]:
    """Validate one group's replies at the server, and sum the admitted uploads.

    Each upload is checked. Those that are to be summed pass the aggregator's `admit`, and move
    into one sum on the last reply. The replies end at the first error. `decode` comes before
    `admit`, so that it cannot lengthen what was clipped, and a secure sum leaves it for later.
    """
    replies: list[Message] = []
    total: np.ndarray | None = None
    for message, reply in exchanges:
        replies.append(reply)
        if reply.has_error():
            return replies
        reply.content.pop(SUM, None)  # a sum of a client's own making would escape `admit`
        if message.metadata.message_type != MessageType.TRAIN or wire.ARRAYS not in message.content:
            continue
        config = message.content[wire.CONFIG]
        try:
            if wire.ARRAYS not in reply.content:
                raise RunError("it was sent a model, but uploaded nothing.")
            upload = wire.vector_of(reply, parameters)
            check_upload(upload)
            if SUM in config:
                total = np.zeros(parameters, dtype=np.float32) if total is None else total
                if decode and not aggregator.secure:
                    round_number = cast(int, config[wire.ROUND])
                    upload = decode(upload, round_number, message.metadata.dst_node_id)
                admitted = aggregator.admit(upload, wire.announcement_of(message))
                admitted.add_to(total, aggregator.weight(wire.record_count(reply)))
        except Exception as error:
            return [*replies[:-1], wire.error_reply(error, message)]
        if SUM in config and not config.get(KEEP_UPLOAD):
            del reply.content[wire.ARRAYS]
    if total is not None:
        replies[-1].content[SUM] = wire.pack(total)
    return replies
