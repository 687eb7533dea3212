"""A stateless worker: it plays one group of clients, then admits and sums their uploads."""

from dataclasses import dataclass

from flwr.app import Message, MessageType, RecordDict

from fedpriv.federation.clients.app import Node, Request
from fedpriv.federation.clients.states import decode_state, encode_state
from fedpriv.federation.transport.identity import ensure_identity
from fedpriv.federation.transport.summing import Decode, receive
from fedpriv.mechanisms.aggregators import Aggregator


@dataclass(frozen=True)
class Batch:
    """Messages, or their replies, with the state of those clients that have one."""

    messages: list[Message]
    states: dict[int, bytes]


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
        ensure_identity()
        requests = []
        for message in batch.messages:
            client = message.metadata.dst_node_id
            state = decode_state(batch.states[client]) if client in batch.states else RecordDict()
            requests.append(Request(message, client, state))
        exchanges = zip(batch.messages, self.node.answer(requests), strict=False)
        replies = receive(exchanges, self.aggregator, self.node.parameters, self.decode)
        states = {
            each.client: encode_state(each.state)
            for each in requests
            if each.message.metadata.message_type == MessageType.TRAIN
            and (each.state or each.client in batch.states)
        }
        return Batch(replies, states)
