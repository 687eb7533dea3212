"""Check and sum uploads where they are made, in groups that depend on the cohort alone.

Floating-point sums depend on their order. Fixed groups give the same bits on any grid, with any
number of workers, whether or not an attack also looks at single uploads.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from flwr.app import ArrayRecord, Message, MessageType

from fedpriv.errors import RunError
from fedpriv.federation import wire
from fedpriv.federation.clients.replies import upload_in
from fedpriv.mechanisms.aggregators import Aggregator, Announcement
from fedpriv.mechanisms.upload import Upload, check_upload
from fedpriv.training.factored import FactoredUpload, UploadSum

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


@dataclass(frozen=True)
class _Request:
    """What a training message asks of the server's code."""

    has_model: bool
    is_summed: bool
    is_kept: bool
    """The single upload stays in the reply."""
    round: int
    announced: Announcement

    @staticmethod
    def of(message: Message) -> "_Request":
        config = message.content[wire.CONFIG]
        return _Request(
            has_model=wire.ARRAYS in message.content,
            is_summed=SUM in config,
            is_kept=SUM not in config or bool(config.get(KEEP_UPLOAD)),
            round=cast(int, config.get(wire.ROUND, 0)),
            announced=wire.announcement_of(message),
        )


class GroupSum:
    """The server's code for the uploads of one group."""

    def __init__(self, aggregator: Aggregator, parameters: int, decode: Decode | None) -> None:
        self._aggregator, self._parameters, self._decode = aggregator, parameters, decode
        self._total: UploadSum | None = None
        self._requests: dict[int, _Request] = {}

    def take(self, message: Message, upload: Upload | None, records: int) -> ArrayRecord | None:
        """Check the upload that answers a message, and give what is to stay of it in the reply.

        One that is to be summed passes the aggregator's `admit`. `decode` comes before that, so
        that it cannot lengthen what was clipped, and a secure sum leaves it for later.
        """
        if (key := id(message.content)) not in self._requests:
            self._requests[key] = _Request.of(message)
        request, aggregator = self._requests[key], self._aggregator
        if not request.has_model:
            return None
        if upload is None:
            raise RunError("it was sent a model, but uploaded nothing.")
        upload = received = self._checked(upload)
        if request.is_summed:
            if self._decode and not aggregator.secure:
                upload = self._decode(upload, request.round, message.metadata.dst_node_id)
            self._total = self._total or UploadSum(self._parameters)
            self._total.add(aggregator.admit(upload, request.announced), aggregator.weight(records))
        return wire.pack(received) if request.is_kept else None

    def attach_to(self, reply: Message) -> None:
        """Put the sum, if there is one, on the group's last reply."""
        if self._total is not None:
            reply.content = reply.content.copy()
            reply.content[SUM] = wire.pack(self._total.total())

    def _checked(self, upload: Upload) -> Upload:
        """Well formed, finite and read-only."""
        if isinstance(upload, FactoredUpload):  # only made where its norm is finite
            return upload
        values = _read_only(upload.values)
        indices = None if upload.indices is None else _read_only(upload.indices)
        upload = replace(upload, values=values, indices=indices, size=self._parameters)
        check_upload(upload)
        return upload


def _read_only(array: np.ndarray) -> np.ndarray:
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def receive(
    exchanges: Iterable[tuple[Message, Message]],
    aggregator: Aggregator,
    parameters: int,
    decode: Decode | None = None,
) -> list[Message]:
    """Put one group's encoded replies through a `GroupSum`. They end at the first error."""
    replies: list[Message] = []
    group = GroupSum(aggregator, parameters, decode)
    for message, reply in exchanges:
        replies.append(reply)
        if reply.has_error():
            return replies
        reply.content.pop(SUM, None)  # a sum of a client's own making would escape `admit`
        if message.metadata.message_type != MessageType.TRAIN:
            continue
        try:
            kept = group.take(message, upload_in(reply, parameters), wire.record_count(reply))
        except Exception as error:
            return [*replies[:-1], wire.error_reply(error, message)]
        reply.content.pop(wire.ARRAYS, None)
        if kept is not None:
            reply.content[wire.ARRAYS] = kept
    if replies:
        group.attach_to(replies[-1])
    return replies
