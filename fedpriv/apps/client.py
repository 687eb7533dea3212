"""Run the app's ClientApp in this process, for any node, while watching it."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from flwr.app import Error, Message, RecordDict
from flwr.clientapp import ClientApp

from fedpriv.apps.isolation import beat, failure
from fedpriv.apps.messages import Fields, fields_of, float_arrays, is_training
from fedpriv.apps.setup import Setup
from fedpriv.apps.watching import watch_process
from fedpriv.apps.watching.loaders import watch_named_data
from fedpriv.apps.watching.observations import Observed, Table
from fedpriv.apps.watching.places import lines_run
from fedpriv.federation.transport.identity import ensure_identity
from fedpriv.streams import Streams


@dataclass(frozen=True, kw_only=True, eq=False)
class Request:
    node: int
    round: int
    message: Message
    state: RecordDict
    """What the node has kept from its earlier turns."""

    @property
    def kind(self) -> str:
        return self.message.metadata.message_type

    @property
    def is_training(self) -> bool:
        return is_training(self.message)

    @property
    def doing(self) -> str:
        return f"The ClientApp (node {self.node}, round {self.round}, {self.kind})"


@dataclass(frozen=True, kw_only=True, eq=False)
class Answer:
    reply: Message
    fields: Fields
    """The reply's values. In a replay, a release among them is the one that is held."""
    state: RecordDict
    seen: Observed
    tables: list[Table]
    """Those that this process had not read before."""


class WatchedClient:
    """Building one takes over the process, so build it only in a fork."""

    def __init__(
        self, setup: Setup, streams: Streams, answers: Mapping[Any, float] | None = None
    ) -> None:
        ensure_identity()
        self._setup, self._read = setup, set[tuple[int, int]]()
        self.watcher = watch_process(setup.project, setup.declared, streams, is_server=False)
        self.watcher.answers |= answers or {}
        if setup.data:
            try:
                watch_named_data(self.watcher, setup.data)
            except BaseException as error:
                raise failure(setup.host, error, "The function in --data") from None
        self._app = setup.load(setup.project.client_app, ClientApp)
        self._built_on_import = list(self.watcher.seen.tables)

    def answer_traced(self, request: Request) -> Answer:
        with lines_run(self._setup.project) as lines:
            answer = self.answer(request)
        answer.seen.lines = frozenset(lines)
        return answer

    def answer(self, request: Request) -> Answer:
        watcher, context = self.watcher, self._setup.context(request.node, request.state)
        received, started = float_arrays(fields_of(request.message)), time.process_time()
        beat()
        watcher.begin()
        try:
            reply = self._app(request.message, context)
            if not isinstance(reply, Message):
                raise TypeError(f"it returned a {type(reply).__name__}, and not a Message")
        except BaseException as error:
            if request.is_training or "function registered" not in str(error):
                raise failure(self._setup.host, error, request.doing) from None
            # Flower goes on when an app has no function for evaluating.
            reply = Message(Error(0, str(error)), reply_to=request.message)
        fields = fields_of(reply)
        watcher.name_buffers(float_arrays(fields))
        if request.is_training or watcher.seen.gradients:
            watcher.sending(float_arrays(fields), received)
        seen = watcher.finish()
        seen.seconds = time.process_time() - started
        seen.tables = list(dict.fromkeys([*seen.tables, *self._built_on_import]))
        tables = self._new_tables(seen)
        return Answer(reply=reply, fields=fields, state=context.state, seen=seen, tables=tables)

    def _new_tables(self, seen: Observed) -> list[Table]:
        watcher, wanted = self.watcher, self.watcher.orders.reads_tables
        new = [key for key in seen.tables if key not in self._read and wanted != "no"]
        self._read.update(new)
        with watcher.paused():
            tables = list(filter(None, (watcher.selections[key].read() for key in new)))
        return tables if wanted == "records" else [replace(e, x=None, y=None) for e in tables]
