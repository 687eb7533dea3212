"""Run the whole app once, and keep every message with what was seen of its handling."""

import pickle
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from flwr.app import Message, RecordDict

from fedpriv.apps.client import Answer, Request, WatchedClient
from fedpriv.apps.isolation import AppError, Child, receive, send
from fedpriv.apps.messages import float_arrays, record_count
from fedpriv.apps.server import ServerRun, run_server
from fedpriv.apps.setup import Setup
from fedpriv.apps.watching.observations import Kind, Observed, Orders, Release, Table
from fedpriv.errors import InputError

MAX_MESSAGES = 200_000


@dataclass(frozen=True, kw_only=True, eq=False)
class Turn:
    """One message and its reply, which are on disk."""

    node: int
    round: int
    kind: str
    """The message's type."""
    is_training: bool
    seen: Observed
    count: float | None
    """The number of records that the reply states."""
    uploaded_bytes: int
    keys: frozenset[str]
    """The names of the reply's values."""
    error: str | None
    kept_state: bool
    """The node came to this turn with something in its state."""
    file: Path

    @property
    def title(self) -> str:
        return f"node {self.node}, round {self.round}"

    def request(self) -> Request:
        return self._load()[0]

    def reply(self) -> Message:
        return self._load()[1]

    def _load(self) -> tuple[Request, Message]:
        return pickle.loads(self.file.read_bytes())  # written by this audit, moments ago


@dataclass(kw_only=True, eq=False)
class Transcript:
    folder: Path
    nodes: int
    turns: list[Turn] = field(default_factory=list)
    server: ServerRun = field(default_factory=ServerRun)
    tables: dict[tuple[int, int], Table] = field(default_factory=dict)
    """Without their records, which `with_records` reads from disk."""
    answers: dict[Any, float] = field(default_factory=dict)

    @cached_property
    def by_node(self) -> list[list[Turn]]:
        found: dict[int, list[Turn]] = defaultdict(list)
        for turn in self.turns:
            found[turn.node].append(turn)
        return [found[node] for node in range(self.nodes)]

    @cached_property
    def training(self) -> list[Turn]:
        return [turn for turn in self.turns if turn.is_training]

    @property
    def rounds(self) -> int:
        return max((turn.round for turn in self.turns), default=0)

    def releases(self, kind: Kind | None = None) -> list[Release]:
        """The nodes' in the order of their turns, then the server's. By default of every kind."""
        everyone = [*(turn.seen for turn in self.turns), self.server.seen]
        return [each for seen in everyone for each in seen.releases if kind in (None, each.kind)]

    def tables_of(self, turns: list[Turn]) -> list[Table]:
        keys = dict.fromkeys(key for turn in turns for key in turn.seen.tables)
        return [self.tables[key] for key in keys if key in self.tables]

    def with_records(self, table: Table) -> Table:
        return pickle.loads(self._file_of(table).read_bytes())

    def add(self, request: Request, answer: Answer) -> None:
        file, seen = self.folder / f"turn-{len(self.turns)}", answer.seen
        file.write_bytes(pickle.dumps((request, answer.reply)))
        for table in answer.tables:
            self._file_of(table).write_bytes(pickle.dumps(table))
            self.tables[table.key] = replace(table, x=None, y=None)
        self.answers |= seen.answers
        turn = Turn(
            node=request.node,
            round=request.round,
            kind=request.kind,
            is_training=request.is_training or bool(seen.releases),
            seen=replace(seen, answers={}),
            count=record_count(answer.fields),
            uploaded_bytes=sum(each.nbytes for each in float_arrays(answer.fields).values()),
            keys=frozenset(answer.fields),
            error=answer.fields.get("error"),
            kept_state=bool(request.state),
            file=file,
        )
        self.turns.append(turn)

    def _file_of(self, table: Table) -> Path:
        return self.folder / "table{:+x}{:+x}".format(*table.key)


def run_app(
    setup: Setup, folder: Path, orders: Orders, on_turn: Callable[[Request], None] | None = None
) -> Transcript:
    """The server and the clients each get a process, so that neither can seed the other."""
    folder.mkdir(parents=True)
    transcript = Transcript(folder=folder, nodes=setup.project.nodes)
    states: dict[int, RecordDict] = defaultdict(RecordDict)
    with (
        Child(setup.host, lambda pipe: _serve_clients(setup, orders, pipe)) as clients,
        Child(setup.host, lambda pipe: _serve_server(setup, orders, pipe)) as server,
    ):
        clients.answer("The import of the ClientApp")
        while not isinstance(asked := server.answer("The ServerApp"), ServerRun):
            node, round_number, message = asked
            request = Request(node=node, round=round_number, message=message, state=states[node])
            if on_turn:
                on_turn(request)
            send(clients.pipe, request)
            answer: Answer = clients.answer(request.doing)
            transcript.add(request, answer)
            _require_progress(transcript, request)
            states[node] = answer.state
            send(server.pipe, answer.reply)
    transcript.server = asked
    if not transcript.training:
        raise AppError(
            "The ServerApp ended without asking any node to train, so there is nothing to audit. "
            f"Check --nodes and --run-config. Its output is in {setup.host.log}."
        )
    if setup.data and not any(table.is_named for table in transcript.tables.values()):
        raise InputError(f"--data: the ClientApp never called {setup.data}. Name its loader.")
    return transcript


def _require_progress(transcript: Transcript, request: Request) -> None:
    """Flower would go on without the node, and the ε of so short a run would flatter the app."""
    if request.is_training and (error := transcript.turns[-1].error):
        raise AppError(f"{request.doing} replied with an error: {error[:500]}")
    if len(transcript.turns) > MAX_MESSAGES:
        raise AppError(
            f"The ServerApp has sent more than the limit of {MAX_MESSAGES:,} messages, so it may "
            "never end."
        )


def _serve_clients(setup: Setup, orders: Orders, pipe: Connection) -> None:
    client = WatchedClient(setup, setup.streams.child("clients"))
    client.watcher.obey(orders)
    send(pipe, "ready")
    while True:
        send(pipe, client.answer_traced(receive(pipe)))


def _serve_server(setup: Setup, orders: Orders, pipe: Connection) -> ServerRun:
    def deliver(node: int, round_number: int, message: Message) -> Message:
        send(pipe, (node, round_number, message))
        return receive(pipe)

    return run_server(setup, deliver, orders)
