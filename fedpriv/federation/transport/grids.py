"""The Flower Grids that carry a run's messages. On each, a node's id is its client's number."""

import math
import time
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import cast

from flwr.app import ConfigRecord, Message, MessageType, RecordDict
from flwr.serverapp import Grid
from flwr.supercore.run import Run

from fedpriv.cores import Pool
from fedpriv.errors import RunError
from fedpriv.federation import wire
from fedpriv.federation.clients.app import CLIENT_KEY
from fedpriv.federation.clients.states import ClientStates
from fedpriv.federation.transport import waits
from fedpriv.federation.transport.identity import RUN_ID, ensure_identity
from fedpriv.federation.transport.summing import receive
from fedpriv.federation.transport.worker import Batch, Worker, groups_of

_PULL_SECONDS = 0.1
_SECONDS_PER_BATCH = 0.08  # a worker is given groups up to about this much work at once
_MOST_GROUPS_PER_BATCH = 4


class _FixedGrid(Grid):
    """A fixed set of nodes, where pushing and pulling are built on `send_and_receive`."""

    def __init__(self, nodes: Sequence[int]) -> None:
        ensure_identity()
        self._nodes = nodes
        self._run = Run.create_empty(RUN_ID)
        self._replies: dict[str, Message] = {}
        self._pushed = 0

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def get_node_ids(self) -> list[int]:
        return list(self._nodes)

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        replies = dict(enumerate(self.send_and_receive(messages), self._pushed))
        self._pushed += len(replies)
        self._replies.update({str(number): reply for number, reply in replies.items()})
        return [str(number) for number in replies]

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        return [self._replies.pop(key) for key in message_ids if key in self._replies]

    @abstractmethod
    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        """The replies, in the messages' order."""


class CohortGrid(_FixedGrid):
    """What a strategy is shown: the nodes whose turn it is."""

    def __init__(self, nodes: Sequence[int]) -> None:
        super().__init__(nodes)
        self._looks_left = 10 + 2 * len(nodes)

    def get_node_ids(self) -> list[int]:
        """Flower's strategies wait for more nodes by asking again and again, but none will come."""
        self._looks_left -= 1
        if self._looks_left < 0:
            raise RunError(
                f"The strategy keeps asking for more nodes than the {len(self._nodes)} of this "
                "turn. Have it use those that it is given: there is only one under secure "
                "aggregation or noise at the server."
            )
        return super().get_node_ids()

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        raise RunError(
            "The strategy sent messages itself, which the privacy ledger would miss. "
            "Return them from configure_train."
        )


class PoolGrid(_FixedGrid):
    """Runs each group of messages on a worker of a pool, or in this process where there is none.

    Replies come as they are needed, so only a few groups' are in memory at once. Without
    `states`, clients keep nothing between turns.
    """

    def __init__(
        self,
        worker: Worker,
        states: ClientStates | None,
        pool: Pool | None,
        *,
        remote: bool = False,
    ) -> None:
        super().__init__(range(worker.clients))
        self._worker, self._states, self._pool, self._remote = worker, states, pool, remote
        self._seconds: dict[str, float] = {}
        """By message type, what a group took in the latest exchange."""

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterator[Message]:
        if not (groups := groups_of(messages)):
            return
        kind, seconds = groups[0][0].metadata.message_type, 0.0
        pool = self._pool if self._remote or len(groups) > 1 else None
        count = self._groups_at_once(kind, len(groups) // pool.size) if pool else 1
        batches = (
            self._batch(list(chain(*groups[first : first + count])))
            for first in range(0, len(groups), count)
        )
        for answered in pool.map(batches) if pool else map(self._worker, batches):
            seconds += answered.seconds
            if self._states is not None:
                for client, state in answered.states.items():
                    self._states.save(client, state)
            yield from answered.messages
        self._seconds[kind] = seconds / len(groups)

    def _groups_at_once(self, kind: str, share: int) -> int:
        """Quick groups go to a worker together, so that it waits less and their model travels
        once. The number divides each worker's share of the groups, and changes no result."""
        quick = int(_SECONDS_PER_BATCH / max(self._seconds.get(kind, math.inf), 1e-3))
        counts = range(1, min(quick, share, _MOST_GROUPS_PER_BATCH) + 1)
        return max((count for count in counts if share % count == 0), default=1)

    def _batch(self, group: list[Message]) -> Batch:
        if self._states is None:
            return Batch(group, {})
        clients = (message.metadata.dst_node_id for message in group)
        return Batch(group, {each: state for each in clients if (state := self._states.load(each))})


class RuntimeGrid(_FixedGrid):
    """The grid of Flower's own runtime, with its nodes renumbered and its replies in order.

    Its nodes run the clients' code only. Uploads are checked and clipped here, at the server.
    """

    def __init__(self, grid: Grid, worker: Worker) -> None:
        super().__init__(range(worker.clients))
        self._grid, self._worker = grid, worker
        self._node_of = self._await_clients()

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterator[Message]:
        listed = list(messages)
        addressed = [
            Message(
                each.content, self._node_of[each.metadata.dst_node_id], each.metadata.message_type
            )
            for each in listed
        ]
        answers = iter(self._ask(addressed, waits.FLOWER_REPLY))
        for group in groups_of(listed):
            exchanges = [(each, _as_reply(next(answers), each)) for each in group]
            worker = self._worker
            yield from receive(exchanges, worker.aggregator, worker.node.parameters, worker.decode)

    def _await_clients(self) -> dict[int, int]:
        """Each client's node. Nodes may still be connecting when the ServerApp starts."""
        clients, seconds = self._worker.clients, waits.FLOWER_START.seconds()
        question = RecordDict({wire.CONFIG: ConfigRecord()})
        client_of: dict[int, int] = {}
        deadline = time.monotonic() + seconds
        while not set(range(clients)) <= set(client_of.values()):
            if nodes := sorted(set(self._grid.get_node_ids()) - set(client_of)):
                questions = [Message(question, node, MessageType.QUERY) for node in nodes]
                answers = self._ask(questions, waits.FLOWER_START)
                client_of.update(zip(nodes, map(_client_number, answers), strict=True))
                deadline = time.monotonic() + seconds
            elif time.monotonic() > deadline:
                raise RunError(
                    f"The scenario has {clients} clients, and after {seconds:g} s Flower has "
                    f"{len(client_of)} nodes. Start {clients}, with {CLIENT_KEY} 0 to "
                    f"{clients - 1}, or raise {waits.FLOWER_START.variable}."
                )
            else:
                time.sleep(_PULL_SECONDS)
        return {client: node for node, client in client_of.items()}

    def _ask(self, messages: list[Message], wait: waits.Wait) -> list[Message]:
        """The replies, in order. The wait starts again with each, so a long queue is no fault."""
        pushed = list(self._grid.push_messages(messages))
        if len(pushed) < len(messages) or not all(pushed):
            raise RunError("Flower did not accept a message for one of its nodes. See its log.")
        replies: dict[str, Message] = {}
        seconds = wait.seconds()
        deadline = time.monotonic() + seconds
        while waiting := [key for key in pushed if key not in replies]:
            if arrived := list(self._grid.pull_messages(waiting)):
                replies.update({each.metadata.reply_to_message_id: each for each in arrived})
                deadline = time.monotonic() + seconds
            elif time.monotonic() > deadline:
                node = messages[pushed.index(waiting[0])].metadata.dst_node_id
                raise RunError(
                    f"Flower's node {node} did not reply within {seconds:g} s. See Flower's log, "
                    f"or raise {wait.variable}."
                )
            else:
                time.sleep(_PULL_SECONDS)
        return [replies[key] for key in pushed]


def _client_number(answer: Message) -> int:
    if answer.has_error():
        raise RunError(f"One of Flower's nodes could not start: {answer.error.reason}")
    return cast(int, answer.content[wire.METRICS][CLIENT_KEY])


def _as_reply(answer: Message, message: Message) -> Message:
    if answer.has_error():
        return Message(answer.error, reply_to=message)
    return Message(answer.content, reply_to=message)
