"""A stateless worker: it plays groups of clients, and admits and sums each group's uploads."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby

from flwr.app import Message, MessageType, RecordDict

from fedpriv.federation import wire
from fedpriv.federation.clients.app import Node, Request
from fedpriv.federation.clients.replies import Receipts, receipt
from fedpriv.federation.clients.states import decode_state, encode_state
from fedpriv.federation.transport.identity import ensure_identity
from fedpriv.federation.transport.summing import Decode, GroupSum
from fedpriv.mechanisms.aggregators import Aggregator


@dataclass(frozen=True)
class Batch:
    """Messages, or their replies, with the state of those clients that have one."""

    messages: list[Message]
    states: dict[int, bytes]
    seconds: float = 0.0
    """The CPU time that the replies took."""


def groups_of(messages: Iterable[Message]) -> list[list[Message]]:
    return [list(group) for _, group in groupby(messages, lambda each: each.metadata.group_id)]


@dataclass(frozen=True, kw_only=True)
class Worker:
    node: Node
    """The clients' code."""
    aggregator: Aggregator
    """The server's code. It runs here so that only sums need to travel."""
    clients: int
    device: str = "cpu"
    decode: Decode | None = None

    def __call__(self, batch: Batch) -> Batch:
        """Each group is answered as if it had come alone. The replies end at an error."""
        ensure_identity()
        started = time.process_time()
        states: dict[int, bytes] = {}
        replies: list[Message] = []
        for group in groups_of(batch.messages):
            answered = self._answer(Batch(group, batch.states))
            replies += answered.messages
            states |= answered.states
            if replies[-1].has_error():
                break
        return Batch(replies, states, time.process_time() - started)

    def _answer(self, batch: Batch) -> Batch:
        requests = []
        for message in batch.messages:
            client = message.metadata.dst_node_id
            state = decode_state(batch.states[client]) if client in batch.states else RecordDict()
            requests.append(Request(message, client, state))
        if batch.messages[0].metadata.message_type != MessageType.TRAIN:
            return Batch(list(self.node.answer(requests)), {})
        replies = self._train(requests)
        states = {
            each.client: encode_state(each.state)
            for each in requests
            if each.state or each.client in batch.states
        }
        return Batch(replies, states)

    def _train(self, requests: list[Request]) -> list[Message]:
        """Uploads go to the server's code without being encoded. The replies end at an error."""
        group, receipts = GroupSum(self.aggregator, self.node.parameters, self.decode), Receipts()
        trained = self.node.train(requests)
        replies: list[Message] = []
        for message in (request.message for request in requests):
            try:
                reply = next(trained)
                kept = group.take(message, reply.upload, reply.records)
                # A strategy may be given a reply that holds its upload, and may change it.
                content = receipts.shared(reply) if kept is None else receipt(reply)
            except Exception as error:
                return [*replies, wire.error_reply(error, message)]
            if kept is not None:
                content[wire.ARRAYS] = kept
            replies.append(Message(content, reply_to=message))
        group.attach_to(replies[-1])
        return replies
