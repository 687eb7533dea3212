"""A stateless worker: it runs the ClientApp on one group of messages."""

from collections.abc import Iterator
from dataclasses import dataclass

from flwr.app import Context, Error, Message, MessageType, RecordDict

from fedpriv.errors import InputError, RunError
from fedpriv.federation.clients.app import CLIENT_KEY, build_client_app
from fedpriv.federation.clients.members import Members
from fedpriv.federation.clients.states import decode_state, encode_state
from fedpriv.federation.transport.identity import RUN_ID, ensure_identity
from fedpriv.federation.transport.summing import fold


@dataclass(frozen=True)
class Batch:
    """Messages, or their replies, with the state of those clients that have one."""

    messages: list[Message]
    states: dict[int, bytes]


@dataclass(frozen=True)
class Worker:
    members: Members

    def __call__(self, batch: Batch) -> Batch:
        ensure_identity()
        states: dict[int, bytes] = {}
        return Batch(fold(self._exchanges(batch, states)), states)

    def _exchanges(
        self, batch: Batch, states: dict[int, bytes]
    ) -> Iterator[tuple[Message, Message]]:
        app = build_client_app(lambda _: self.members)
        for message in batch.messages:
            client = message.metadata.dst_node_id
            state = decode_state(batch.states[client]) if client in batch.states else RecordDict()
            context = Context(RUN_ID, client, {CLIENT_KEY: client}, state, {})
            try:
                reply = app(message, context)
            except Exception as error:
                ours = isinstance(error, InputError | RunError)
                reason = str(error) if ours else f"{type(error).__name__}: {error}"
                reply = Message(Error(0, reason), reply_to=message)
            if state and message.metadata.message_type == MessageType.TRAIN:
                states[client] = encode_state(state)
            yield message, reply
