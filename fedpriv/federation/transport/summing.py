"""Sum uploads where they are made, in groups that depend on the cohort alone.

Floating-point sums depend on their order. Fixed groups give the same bits on any grid, with any
number of workers, whether or not an attack also looks at single uploads.
"""

from collections.abc import Iterable, Sequence
from typing import cast

import numpy as np
from flwr.app import Message

from fedpriv.federation import wire

SUM = "sum"
"""In a message's config: `records` or `equal`, the weighting. In a reply: the group's sum."""
SIZE = "parameters"
KEEP_UPLOAD = "keep-upload"

_WORK_PER_GROUP = 1500  # records processed; below this, carrying the model costs as much
_VALUES_PER_GROUP = 1 << 23  # a group's uploads are all in memory when someone wants each one


def group_sizes(work: Sequence[int], parameters: int) -> list[int]:
    """Cut a cohort into near-equal runs, whose number is a power of two to suit most machines."""
    wanted = max(
        round(sum(work) / _WORK_PER_GROUP), 1 + len(work) * parameters // _VALUES_PER_GROUP
    )
    count = min(len(work), 1 << (wanted - 1).bit_length())
    return [(len(work) + index) // count for index in range(count)]


def fold(exchanges: Iterable[tuple[Message, Message]]) -> list[Message]:
    """One group's replies. Uploads that are to be summed move into one sum, on the last reply."""
    replies: list[Message] = []
    total: np.ndarray | None = None
    for message, reply in exchanges:
        replies.append(reply)
        if reply.has_error():
            return replies
        config = message.content[wire.CONFIG]
        if SUM not in config:
            continue
        if total is None:
            total = np.zeros(cast(int, config[SIZE]), dtype=np.float32)
        weight = wire.record_count(reply) if config[SUM] == "records" else 1
        wire.vector_of(reply, len(total)).add_to(total, weight)
        if not config.get(KEEP_UPLOAD):
            del reply.content[wire.ARRAYS]
    if total is not None:
        replies[-1].content[SUM] = wire.pack(total)
    return replies
