"""The clients as Flower sees them: messages in, messages out."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

from flwr.app import Context, Message, MessageType, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from fedpriv.errors import RunError
from fedpriv.federation import wire
from fedpriv.federation.clients.base import LOCAL_MODEL, Clients, Download, Reply
from fedpriv.federation.clients.replies import encoded
from fedpriv.federation.evaluation import Tester

CLIENT_KEY = "partition-id"


@dataclass(frozen=True)
class Request:
    """A message, with the number and the state of the client that it is for."""

    message: Message
    client: int
    state: RecordDict


@dataclass(frozen=True)
class Node:
    """Answers the server's messages for any client. What a client keeps is in its state."""

    clients: Clients
    parameters: int
    tester: Tester | None = None

    def answer(self, requests: Sequence[Request]) -> Iterator[Message]:
        """The replies to messages of one type, in order. They end at the first error."""
        contents = self._contents(requests)
        for request in requests:
            try:
                content = next(contents)
            except Exception as error:
                yield wire.error_reply(error, request.message)
                return
            yield Message(content, reply_to=request.message)

    def train(self, requests: Sequence[Request]) -> Iterator[Reply]:
        """The replies to training messages, before they are encoded."""
        replies = iter(self.clients.train(self._downloads(requests)))
        for _ in requests:
            if (reply := next(replies, None)) is None:
                raise RunError("training.clients gave fewer replies than it had downloads.")
            yield reply

    def _contents(self, requests: Sequence[Request]) -> Iterator[RecordDict]:
        kind = requests[0].message.metadata.message_type
        if kind == MessageType.TRAIN:
            yield from map(encoded, self.train(requests))
        elif kind == MessageType.EVALUATE and self.tester:
            yield from map(self.tester.answer, self._downloads(requests))
        else:
            yield from map(_introduction, self._downloads(requests))

    def _downloads(self, requests: Sequence[Request]) -> list[Download]:
        """A content that several messages share is read once."""
        read: dict[int, dict[str, Any]] = {}
        downloads = []
        for request in requests:
            key = id(request.message.content)
            if key not in read:
                read[key] = self._read(request.message)
            downloads.append(Download(client=request.client, state=request.state, **read[key]))
        return downloads

    def _read(self, message: Message) -> dict[str, Any]:
        config = dict(cast(dict[str, Any], message.content[wire.CONFIG]))
        has_model = wire.ARRAYS in message.content
        return {
            "round": config.get(wire.ROUND, 0),
            "model": wire.vector_of(message, self.parameters) if has_model else None,
            "config": config,
            "announced": wire.announcement_of(message),
        }


def _introduction(download: Download) -> RecordDict:
    """Say which client this is and, if asked, hand over a model that was never shared."""
    content = RecordDict({wire.METRICS: MetricRecord({CLIENT_KEY: download.client})})
    if LOCAL_MODEL in download.config and LOCAL_MODEL in download.state:
        content[wire.ARRAYS] = download.state[LOCAL_MODEL]
    return content


def build_client_app(node_for: Callable[[Context], Node]) -> ClientApp:
    """A ClientApp for Flower's own runtime, which plays the client that its node's config names."""

    def handle(message: Message, context: Context) -> Message:
        request = Request(message, int(context.node_config[CLIENT_KEY]), context.state)
        return next(node_for(context).answer([request]))

    app = ClientApp()
    for register in (app.train, app.evaluate, app.query):
        register()(handle)
    return app
