"""Run the app's ServerApp in this process, on a Grid of the audit's own."""

import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np
from flwr.app import Message, RecordDict
from flwr.common import parameters_to_ndarrays
from flwr.server import Server, SimpleClientManager
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import Strategy

from fedpriv.apps.isolation import beat, failure
from fedpriv.apps.messages import Fields, fields_of, float_arrays, is_training, set_fields
from fedpriv.apps.setup import FIRST_NODE_ID, Setup
from fedpriv.apps.watching import watch_process
from fedpriv.apps.watching.observations import Observed, Orders
from fedpriv.apps.watching.patching import around
from fedpriv.apps.watching.watcher import Watcher
from fedpriv.errors import InputError
from fedpriv.federation.transport.grids import _FixedGrid
from fedpriv.federation.transport.identity import ensure_identity, name_message

Deliver = Callable[[int, int, Message], Message]
"""From the node, the round and a message to the node's reply."""

_MOST_IDLE_LOOKS = 4
_LONGEST_IDLE_SECONDS = 3


@dataclass(eq=False)
class ServerRun:
    seen: Observed = field(default_factory=Observed)
    rounds: list[int] = field(default_factory=list)
    """For each of `seen.releases`, the round whose replies it follows."""
    final: list[np.ndarray] | None = None
    """The last model, where the app shows it to a node or gets it from a strategy."""


class AppGrid(_FixedGrid):
    """Delivers one message at a time, and counts the rounds of training."""

    def __init__(self, nodes: int, deliver: Deliver, watcher: Watcher) -> None:
        super().__init__(range(FIRST_NODE_ID, FIRST_NODE_ID + nodes))
        self._deliver, self._watcher, self._lock = deliver, watcher, threading.Lock()
        self._round, self._group, self._trained = 0, "", set[int]()
        self._has_news, self._sent, self._last_reply = False, 0, Fields()
        self._looks: list[float] = []
        self.result = ServerRun()

    def get_node_ids(self) -> list[int]:
        """A server waits for more nodes by asking again and again, but none will come."""
        if threading.current_thread() is threading.main_thread():
            self._looks.append(time.monotonic())
            waited = self._looks[-1] - self._looks[0]
            if len(self._looks) > _MOST_IDLE_LOOKS and waited > _LONGEST_IDLE_SECONDS:
                self.too_few("more nodes")
        return super().get_node_ids()

    def too_few(self, wanted: str) -> NoReturn:
        raise InputError(
            f"--nodes: the ServerApp waits for {wanted}, and there are {len(self._nodes)}. "
            "Give as many as it is deployed with."
        )

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        replies = {e.metadata.reply_to_message_id: e for e in self.send_and_receive(messages)}
        self._replies.update(replies)
        return list(replies)

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        listed = list(messages)
        with self._lock:  # Flower's earlier API sends each message from a thread of its own.
            self._looks = []
            if listed and (arrays := float_arrays(fields_of(listed[0]))) and self.showing(arrays):
                for message in listed:
                    set_fields(message, arrays)
            self._count_round([each for each in listed if is_training(each)])
            return [self._exchange(message) for message in listed]

    def showing(self, model: dict[str, np.ndarray]) -> bool:
        """The server shows this model. Returns whether it is a release, which may now be held."""
        is_release = self._has_news and self._watcher.sending(model)
        self._date_releases()
        self._has_news, self.result.final = False, list(model.values())
        return is_release

    def finish(self) -> ServerRun:
        if self._has_news:  # The last model was shown to nobody, but its noise still counts.
            self._watcher.sending({n: 0 * e for n, e in float_arrays(self._last_reply).items()})
        self._date_releases()
        self.result.seen = self._watcher.finish()
        return self.result

    def _date_releases(self) -> None:
        undated = len(self._watcher.seen.releases) - len(self.result.rounds)
        self.result.rounds += [self._round] * undated

    def _count_round(self, training: list[Message]) -> None:
        """A round ends when its group does, or when a node is asked to train again."""
        if not training:
            return
        self._date_releases()
        group, nodes = training[0].metadata.group_id, {e.metadata.dst_node_id for e in training}
        is_same = group == self._group and (bool(group) or len(nodes) == 1)
        if not (self._round and is_same and self._trained.isdisjoint(nodes)):
            self._round, self._group, self._trained = self._round + 1, group, set()
        self._trained |= nodes

    def _exchange(self, message: Message) -> Message:
        node = message.metadata.dst_node_id
        if node not in self._nodes:
            raise ValueError(f"it sent a message to node {node}, which get_node_ids did not give")
        self._sent += 1
        name_message(message, f"{self._sent:064x}")
        reply = self._deliver(node - FIRST_NODE_ID, self._round, message)
        beat()
        if is_training(message):
            self._watcher.discard_noise()
            self._has_news, self._last_reply, self.result.final = True, fields_of(reply), None
        return reply


def run_server(setup: Setup, deliver: Deliver, orders: Orders | None = None) -> ServerRun:
    """This takes over the process, so call it only in a fork. Every call has the same entropy."""
    ensure_identity()
    project, streams = setup.project, setup.streams.child("server")
    watcher = watch_process(project, setup.declared, streams, is_server=True)
    watcher.obey(orders or Orders())
    grid = AppGrid(project.nodes, deliver, watcher)
    _watch_strategies(grid, project.nodes)
    app = setup.load(project.server_app, ServerApp)
    try:
        app(grid, setup.context(None, RecordDict()))
    except BaseException as error:
        raise failure(setup.host, error, "The ServerApp") from None
    return grid.finish()


def _watch_strategies(grid: AppGrid, nodes: int) -> None:
    def ended_with(arrays: list[np.ndarray]) -> None:
        if model := float_arrays({str(number): each for number, each in enumerate(arrays)}):
            grid.showing(model)

    @around(Strategy, "start")
    def start(original: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        ended_with([each.numpy() for each in result.arrays.values()])
        return result

    @around(Server, "fit")
    def fit(original: Any, self: Server, *args: Any, **kwargs: Any) -> Any:
        history = original(self, *args, **kwargs)
        if self.parameters.tensor_type == "numpy.ndarray":
            ended_with(parameters_to_ndarrays(self.parameters))
        return history

    @around(SimpleClientManager, "wait_for")
    def wait_for(original: Any, self: Any, num_clients: int, *args: Any, **kwargs: Any) -> bool:
        if num_clients > nodes:
            grid.too_few(f"{num_clients} nodes")
        return original(self, num_clients, *args, **kwargs)
