"""The clients as Flower sees them: messages in, messages out."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

from flwr.app import ConfigRecord, Context, Message, MessageType, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from fedpriv.accounting import events_to_json
from fedpriv.errors import RunError
from fedpriv.federation import wire
from fedpriv.federation.clients.base import LOCAL_MODEL, Clients, Download, Reply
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
                content = next(contents, None)
                if content is None:
                    raise RunError("training.clients gave fewer replies than it had downloads.")
            except Exception as error:
                yield wire.error_reply(error, request.message)
                return
            yield Message(content, reply_to=request.message)

    def _contents(self, requests: Sequence[Request]) -> Iterator[RecordDict]:
        kind, downloads = requests[0].message.metadata.message_type, map(self._download, requests)
        if kind == MessageType.TRAIN:
            yield from map(self._encoded, self.clients.train(list(downloads)))
        elif kind == MessageType.EVALUATE and self.tester:
            yield from map(self.tester.answer, downloads)
        else:
            yield from map(_introduction, downloads)

    def _download(self, request: Request) -> Download:
        content = request.message.content
        config = cast(dict[str, Any], content[wire.CONFIG])
        has_model = wire.ARRAYS in content
        return Download(
            client=request.client,
            round=config.get(wire.ROUND, 0),
            model=wire.vector_of(request.message, self.parameters) if has_model else None,
            config=config,
            announced=wire.announcement_of(request.message),
            state=request.state,
        )

    def _encoded(self, reply: Reply) -> RecordDict:
        content, upload = RecordDict(), reply.upload
        if upload is not None:
            if upload.values.ndim != 1:
                raise RunError("the upload needs one value for each coordinate, in rising order.")
            content[wire.ARRAYS] = wire.pack(upload)
        content[wire.METRICS] = MetricRecord({wire.RECORD_COUNT: reply.records})
        content[wire.RECEIPT] = ConfigRecord(
            {"events": events_to_json(reply.events), "bytes": upload.nbytes if upload else 0}
        )
        return content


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
