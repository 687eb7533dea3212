"""The ServerApp: the only training loop."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import cast

import numpy as np
from flwr.app import (
    ArrayRecord,
    ConfigRecord,
    Context,
    Message,
    MessageType,
    MetricRecord,
    RecordDict,
)
from flwr.serverapp import Grid, ServerApp

from fedpriv.accounting import Ledger, events_from_json
from fedpriv.errors import RunError
from fedpriv.federation import wire
from fedpriv.federation.clients.app import LOCAL_MODEL, SHARD
from fedpriv.federation.clients.members import Members
from fedpriv.federation.schedule import Schedule
from fedpriv.federation.strategies.base import UpdateStrategy
from fedpriv.federation.transport import summing
from fedpriv.federation.transport.grids import CohortGrid
from fedpriv.federation.transport.identity import RUN_ID
from fedpriv.mechanisms import ServerNoise, Upload
from fedpriv.recording.capture import Witness
from fedpriv.streams import Streams
from fedpriv.threat import Sighting

_AGGREGATOR = 0


@dataclass(frozen=True)
class Score:
    accuracy: float
    loss: float | None


@dataclass(kw_only=True, eq=False)
class Server:
    """A federation's server, with the state that a checkpoint saves."""

    members: Members
    strategy: UpdateStrategy
    schedule: Schedule
    noise: ServerNoise | None
    secure_aggregation: bool
    streams: Streams
    ledger: Ledger
    witness: Witness = field(default_factory=Witness)
    weights: np.ndarray
    round: int = 0
    bytes_sent: int = 0

    def run(self, grid: Grid, after_round: Callable[[Grid], None]) -> None:
        """Train the rounds that are still to do."""
        app = ServerApp()

        @app.main()
        def main(grid: Grid, context: Context) -> None:
            while self.round < self.schedule.rounds:
                self._train_round(grid, self.round + 1)
                self.round += 1
                after_round(grid)

        app(grid, Context(RUN_ID, RUN_ID, {}, RecordDict(), {}))

    def own_models(self, grid: Grid, clients: list[int]) -> dict[int, np.ndarray]:
        """The models that these clients have kept to themselves."""
        question = RecordDict({wire.CONFIG: ConfigRecord({LOCAL_MODEL: True})})
        messages = [Message(question, client, MessageType.QUERY) for client in clients]
        return {
            reply.metadata.src_node_id: wire.vector_of(reply, len(self.weights)).values
            for reply in self._checked(grid.send_and_receive(messages), self.round)
            if wire.ARRAYS in reply.content
        }

    def evaluate(self, grid: Grid) -> Score:
        """The global model on the test split; where none is shared, the clients' mean."""
        clients = len(self.members.rows)
        if self.strategy.shares_model:
            arrays = wire.pack(self.weights)
            contents = [
                RecordDict({wire.ARRAYS: arrays, wire.CONFIG: ConfigRecord({SHARD: shard})})
                for shard in range(len(self.members.test_shards))
            ]
        else:
            contents = [RecordDict({wire.CONFIG: ConfigRecord()})] * clients
        messages = [
            Message(content, index % clients, MessageType.EVALUATE, group_id=str(index))
            for index, content in enumerate(contents)
        ]
        replies = self._checked(grid.send_and_receive(messages), self.round)
        rows = [cast(dict[str, float], reply.content[wire.METRICS]) for reply in replies]
        total = sum(row[wire.RECORD_COUNT] for row in rows)
        correct = sum(round(row["accuracy"] * row[wire.RECORD_COUNT]) for row in rows)
        loss = sum(row["loss"] * row[wire.RECORD_COUNT] for row in rows) / total
        return Score(correct / total, loss if math.isfinite(loss) else None)

    def _train_round(self, grid: Grid, number: int) -> None:
        cohort = self.schedule.cohort(number)
        # The server noises one sum a round, of a cohort that it keeps from the strategy. It noises
        # an empty one too, since skipping it would show that it was empty.
        turns = [cohort] if self.noise else []
        if cohort and not self.noise:
            turns = self.strategy.turns(list(cohort), self.streams.numpy("turns", number))
        if sorted(client for turn in turns for client in turn) != cohort:
            raise RunError(
                f"In round {number} the strategy's turns do not hold each client of the cohort "
                "once. A client with two turns would repeat its noise."
            )
        for turn in turns:
            self._train_turn(grid, number, turn)
        if self.strategy.shares_model:
            model = Upload.whole(self.weights)
            self.witness.show(Sighting(round=number, kind="model", clients=(), vector=model))

    def _train_turn(self, grid: Grid, number: int, turn: list[int]) -> None:
        """Where only a mean may or need be seen, the strategy meets one node that stands for all,
        so no strategy can learn an upload, or even the cohort, that a proof needs hidden."""
        pooled = self.noise or self.secure_aggregation or self.strategy.needs_only_the_mean
        nodes = [_AGGREGATOR] if pooled else turn
        config = ConfigRecord({wire.ROUND: number})
        messages = sorted(
            self.strategy.configure_train(
                number, wire.pack(self.weights), config, CohortGrid(nodes)
            ),
            key=lambda message: message.metadata.dst_node_id,
        )
        addressed = [message.metadata.dst_node_id for message in messages]
        if not addressed or len(set(addressed) & set(nodes)) < len(addressed):
            raise RunError(
                f"In round {number} the strategy addressed nodes {addressed[:10]}. It has to send "
                "one message each to some of the nodes that grid.get_node_ids() gives."
            )
        replies: Iterable[Message]
        if pooled:
            replies = [self._mean_reply(grid, number, turn, messages[0])]
        else:
            replies = self._exchange(grid, number, messages)
        arrays, _ = self.strategy.aggregate_train(number, replies)
        for _ in replies:  # the ledger books every turn, even one that the strategy ignores
            pass
        if arrays is not None:
            self.weights = wire.unpack_dense(arrays)
            if not np.isfinite(self.weights).all():
                raise RunError(
                    f"The global model is not finite after round {number}. "
                    "Lower the learning rate or the noise."
                )

    def _exchange(self, grid: Grid, number: int, messages: list[Message]) -> Iterator[Message]:
        """Send a turn's messages; book and witness each reply as it passes."""
        size = len(self.weights)
        by_client = {message.metadata.dst_node_id: message for message in messages}
        sizes = summing.group_sizes([self.members.work(client) for client in by_client], size)
        groups = (str(group) for group, count in enumerate(sizes) for _ in range(count))
        for message, group in zip(messages, groups, strict=True):
            message.metadata.group_id = group
        if self.strategy.shares_model:
            self.witness.downloads(
                number, self.weights, list(by_client), lambda c: wire.vector_of(by_client[c], size)
            )
        for reply in self._checked(grid.send_and_receive(messages), number):
            client, receipt = reply.metadata.src_node_id, reply.content[wire.RECEIPT]
            self.ledger.book(client, events_from_json(cast(str, receipt["events"])))
            self.bytes_sent += cast(int, receipt["bytes"])
            if self.witness.taps and wire.ARRAYS in reply.content:
                upload = wire.vector_of(reply, size)
                self.witness.show(
                    Sighting(round=number, kind="upload", clients=(client,), vector=upload)
                )
            yield reply

    def _mean_reply(self, grid: Grid, number: int, turn: list[int], message: Message) -> Message:
        size = len(self.weights)
        config = dict(cast(ConfigRecord, message.content[wire.CONFIG]))
        config |= {summing.SUM: "equal" if self.noise else "records", summing.SIZE: size}
        contents = [
            RecordDict(
                {
                    wire.ARRAYS: message.content[wire.ARRAYS],
                    wire.CONFIG: ConfigRecord({**config, summing.KEEP_UPLOAD: keep}),
                }
            )
            for keep in (False, True)
        ]
        messages = [
            Message(contents[self.witness.wants_upload(number, client)], client, MessageType.TRAIN)
            for client in turn
        ]
        total, records = np.zeros(size, dtype=np.float32), 0
        for reply in self._exchange(grid, number, messages):
            records += wire.record_count(reply)
            if summing.SUM in reply.content:
                total += wire.unpack_dense(cast(ArrayRecord, reply.content[summing.SUM]))
        divisor = self.schedule.fraction * self.schedule.clients if self.noise else records
        mean = total / np.float32(divisor)
        self.witness.show(
            Sighting(round=number, kind="sum", clients=tuple(turn), vector=Upload.whole(mean))
        )
        if self.noise:
            mean, events = self.noise.noised_mean(total, self.streams.child("noise", number))
            self.ledger.book_server(events)
        # A constant count: the cohort's true size is part of what sampling keeps secret.
        metrics = MetricRecord({wire.RECORD_COUNT: 1})
        content = RecordDict({wire.ARRAYS: wire.pack(mean), wire.METRICS: metrics})
        return Message(content, reply_to=message)

    def _checked(self, replies: Iterable[Message], number: int) -> Iterator[Message]:
        for reply in replies:
            if reply.has_error():
                name = self.members.names[reply.metadata.src_node_id]
                raise RunError(f"client {name} failed in round {number}: {reply.error.reason}")
            yield reply
