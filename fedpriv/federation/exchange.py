"""One exchange with some clients: send their downloads, and book and record what comes back."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, cast

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, RecordDict
from flwr.serverapp import Grid

from fedpriv.accounting import Ledger, events_from_json
from fedpriv.federation import wire
from fedpriv.federation.transport import summing
from fedpriv.mechanisms import Upload
from fedpriv.mechanisms.aggregators import Aggregator, Announcement
from fedpriv.threat import Sighting


class Listener(Protocol):
    """Is told what passes between the server and the clients."""

    def wants(self, kind: str, round_number: int, clients: Sequence[int]) -> bool: ...

    def record(self, sighting: Sighting) -> None: ...

    def record_download(self, download: Sighting, model: np.ndarray) -> None:
        """`model` is the global model at the time, which a download need not equal."""


@dataclass(kw_only=True, eq=False)
class Exchange:
    """Every message of training passes through here, so neither ledger nor listener misses one."""

    grid: Grid
    round: int
    model: np.ndarray
    names: Sequence[str]
    work: Sequence[int]
    ledger: Ledger
    listener: Listener | None
    decode: summing.Decode | None = None
    records_decoded: bool = False
    """The listener is told each upload or sum as the server decodes it, not as it was sent."""
    bytes_sent: int = 0
    count: float = 0.0
    """The sum of the admitted `Upload.count` of all uploads that were summed."""

    def replies(self, messages: Sequence[Message]) -> Iterator[Message]:
        """Send each message to its client, and give the replies one by one."""
        size, clients = len(self.model), [each.metadata.dst_node_id for each in messages]
        sizes = summing.group_sizes([self.work[client] for client in clients], size)
        groups = (str(group) for group, count in enumerate(sizes) for _ in range(count))
        for message, group in zip(messages, groups, strict=True):
            message.metadata.group_id = group
            # The round keys a client's noise, so no strategy may state an earlier one.
            cast(ConfigRecord, message.content[wire.CONFIG])[wire.ROUND] = self.round
        if self.listener:
            for receivers, sent in _distinct_downloads(messages, size):
                download = Sighting(
                    round=self.round,
                    kind="download",
                    clients=receivers,
                    vector=sent,
                    announced=wire.announcement_of(messages[0]),
                )
                self.listener.record_download(download, self.model)
        for reply in wire.checked(self.grid.send_and_receive(messages), self.names, self.round):
            client, receipt = reply.metadata.src_node_id, reply.content[wire.RECEIPT]
            events = events_from_json(cast(str, receipt["events"]))
            self.ledger.book(client, events, round_number=self.round)
            self.bytes_sent += cast(int, receipt["bytes"])
            if wire.ARRAYS in reply.content and self._wants_upload(client):
                self._record("upload", (client,), wire.vector_of(reply, size))
            yield reply

    def decoded(self, reply: Message) -> Message:
        """The reply, with its upload as a strategy is to see it."""
        if self.decode and wire.ARRAYS in reply.content:
            upload = wire.vector_of(reply, len(self.model))
            decoded = self.decode(upload, self.round, reply.metadata.src_node_id)
            reply.content[wire.ARRAYS] = wire.pack(decoded)
        return reply

    def total(
        self,
        clients: list[int],
        download: RecordDict,
        aggregator: Aggregator,
        announced: Announcement,
    ) -> tuple[np.ndarray, float]:
        """Send these clients one download; give their uploads' weighted sum, and its weight."""
        config = cast(ConfigRecord, download[wire.CONFIG])
        models = dict.fromkeys(clients, cast(ArrayRecord, download[wire.ARRAYS]))
        total, weights = self._sum(
            self._messages(models, config, announced, summed=True), aggregator
        )
        return total, sum(weights.values(), 0.0)

    def send_models(
        self, models: Mapping[int, ArrayRecord], aggregator: Aggregator, announced: Announcement
    ) -> dict[int, float]:
        """Send each client a model of its own. Only the listener is told what comes back.

        Where that is a sum, this gives the factor of each client's upload in it.
        """
        messages = self._messages(models, ConfigRecord(), announced, summed=aggregator.secure)
        if not aggregator.secure:
            for _ in self.replies(messages):
                pass
            return {}
        _, weights = self._sum(messages, aggregator)
        divisor = aggregator.divisor(sum(weights.values()))
        return {client: weight / divisor for client, weight in weights.items()}

    def _messages(
        self,
        models: Mapping[int, ArrayRecord],
        config: ConfigRecord,
        announced: Announcement,
        *,
        summed: bool,
    ) -> list[Message]:
        """Clients that are sent the same share one content, which then travels once."""
        contents: dict[tuple[int, bool], RecordDict] = {}
        messages = []
        for client, model in models.items():
            keep = self._wants_upload(client)
            if (id(model), keep) not in contents:
                keys = {summing.SUM: True, summing.KEEP_UPLOAD: keep} if summed else {}
                contents[id(model), keep] = RecordDict(
                    {
                        wire.ARRAYS: model,
                        wire.CONFIG: ConfigRecord({**config, **keys}),
                        wire.ANNOUNCED: ConfigRecord({k: float(v) for k, v in announced.items()}),
                    }
                )
            messages.append(Message(contents[id(model), keep], client, MessageType.TRAIN))
        return messages

    def _sum(
        self, messages: Sequence[Message], aggregator: Aggregator
    ) -> tuple[np.ndarray, dict[int, float]]:
        """The weighted sum of the uploads, and each client's weight."""
        total, weights = np.zeros(len(self.model), dtype=np.float32), {}
        for reply in self.replies(messages):
            weights[reply.metadata.src_node_id] = aggregator.weight(wire.record_count(reply))
            self.count += aggregator.admit_count(wire.count_of(reply))
            if summing.SUM in reply.content:
                total += wire.unpack_dense(cast(ArrayRecord, reply.content[summing.SUM]))
        if self.listener and self.listener.wants("sum", self.round, list(weights)):
            mean = total / np.float32(aggregator.divisor(sum(weights.values(), 0.0)))
            self._record("sum", tuple(weights), Upload.whole(mean))
        return total, weights

    def _wants_upload(self, client: int) -> bool:
        return self.listener is not None and self.listener.wants("upload", self.round, (client,))

    def _record(
        self, kind: Literal["upload", "sum"], clients: tuple[int, ...], vector: Upload
    ) -> None:
        assert self.listener is not None
        if self.decode and self.records_decoded:
            vector = self.decode(vector, self.round, clients[0] if kind == "upload" else None)
        self.listener.record(Sighting(round=self.round, kind=kind, clients=clients, vector=vector))


def _distinct_downloads(
    messages: Sequence[Message], size: int
) -> list[tuple[tuple[int, ...], Upload]]:
    """Each model that was sent, once, after the clients that were sent it."""
    groups: list[tuple[list[bytes], list[int], Upload]] = []
    for message in messages:
        if wire.ARRAYS not in message.content:
            continue
        data = [array.data for array in cast(ArrayRecord, message.content[wire.ARRAYS]).values()]
        group = next((each for each in reversed(groups) if each[0] == data), None)
        if group is None:
            groups.append(group := (data, [], wire.vector_of(message, size)))
        group[1].append(message.metadata.dst_node_id)
    return [(tuple(clients), sent) for _, clients, sent in groups]
