"""The ServerApp: the only training loop."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from flwr.app import ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid, ServerApp

from fedpriv.accounting import Ledger
from fedpriv.errors import RunError
from fedpriv.federation import wire
from fedpriv.federation.exchange import Exchange, Listener
from fedpriv.federation.strategies import UpdateStrategy
from fedpriv.federation.transport.grids import CohortGrid
from fedpriv.federation.transport.identity import RUN_ID
from fedpriv.federation.transport.summing import Decode
from fedpriv.mechanisms import NonFiniteError, Upload
from fedpriv.mechanisms.aggregators import Aggregator, State
from fedpriv.streams import Streams
from fedpriv.threat import Sighting

_WHOLE_COHORT = 0
"""The id of the one node that a strategy is shown when it gets only the mean."""


class Cohorts(Protocol):
    """Who takes part in each round."""

    @property
    def rounds(self) -> int: ...

    def cohort(self, round_number: int) -> list[int]: ...


@dataclass(kw_only=True, eq=False)
class Server:
    """A federation's server, with the state that a checkpoint saves."""

    names: Sequence[str]
    work: Sequence[int]
    """For each client, about how many records it processes in a turn."""
    strategy: UpdateStrategy
    schedule: Cohorts
    aggregator: Aggregator
    streams: Streams
    listener: Listener | None = None
    decode: Decode | None = None
    records_decoded: bool = False

    ledger: Ledger
    weights: np.ndarray
    aggregator_state: State = field(default_factory=dict)
    round: int = 0
    bytes_sent: int = 0
    clients_trained: int = 0
    """In the latest round."""

    def run(self, grid: Grid, after_round: Callable[[Grid], None] | None = None) -> None:
        """Train the rounds that are still to do."""
        app = ServerApp()

        @app.main()
        def main(grid: Grid, context: Context) -> None:
            while self.round < self.schedule.rounds:
                self._train_round(grid, self.round + 1)
                self.round += 1
                if after_round:
                    after_round(grid)
            self.strategy.finish()

        app(grid, Context(RUN_ID, RUN_ID, {}, RecordDict(), {}))

    def _train_round(self, grid: Grid, number: int) -> None:
        self.clients_trained = 0
        for turn in self._turns(number):
            self._train_turn(grid, number, turn)
        if self.strategy.events and not self.aggregator.releases_once_a_round:
            self.ledger.book_server(self.strategy.events, round_number=number)
        if self.listener and self.strategy.shares_model:
            model = Upload.whole(self.weights)
            self.listener.record(Sighting(round=number, kind="model", clients=(), vector=model))

    def _turns(self, number: int) -> list[list[int]]:
        """The round's cohort, in groups that each start from one global model."""
        cohort = self.schedule.cohort(number)
        if self.aggregator.releases_once_a_round:
            # Even an empty cohort gets its noise: skipping the round would show that it was empty.
            return [cohort]
        turns = (
            self.strategy.turns(list(cohort), self.streams.numpy("turns", number)) if cohort else []
        )
        if sorted(client for turn in turns for client in turn) != cohort:
            raise RunError(
                f"In round {number} the strategy's turns do not hold each client of the cohort "
                "once. A client with two turns would repeat its noise."
            )
        return turns

    def _train_turn(self, grid: Grid, number: int, turn: list[int]) -> None:
        """Run one exchange. Under secure aggregation or server noise, give the strategy a single
        reply with the mean, so that it cannot see any upload, or who was in the cohort."""
        mean_only = self.aggregator.hides_uploads_from_strategy or self.strategy.needs_only_the_mean
        messages = self._downloads(number, [_WHOLE_COHORT] if mean_only else turn)
        self.clients_trained += len(turn if mean_only else messages)
        exchange = self._exchange(grid, number, self.listener)
        replies: Iterable[Message] = (
            [self._release(exchange, turn, messages[0])]
            if mean_only
            else map(exchange.decoded, exchange.replies(messages))
        )
        arrays, _ = self.strategy.aggregate_train(number, replies)
        for _ in replies:  # the ledger books every turn, even one that the strategy ignores
            pass
        self.bytes_sent += exchange.bytes_sent
        if arrays is not None:
            self.weights = wire.unpack_dense(arrays)
            if not np.isfinite(self.weights).all():
                raise NonFiniteError(
                    f"The global model is not finite after round {number}. "
                    "Lower the learning rate or the noise."
                )

    def _exchange(self, grid: Grid, number: int, listener: Listener | None) -> Exchange:
        return Exchange(
            grid=grid,
            round=number,
            model=self.weights,
            names=self.names,
            work=self.work,
            ledger=self.ledger,
            listener=listener,
            decode=self.decode,
            records_decoded=self.records_decoded,
        )

    def _downloads(self, number: int, nodes: list[int]) -> list[Message]:
        """The strategy's messages to these nodes, in the nodes' order."""
        config = ConfigRecord({wire.ROUND: number})
        messages = sorted(
            self.strategy.configure_train(
                number, wire.pack(self.weights), config, CohortGrid(nodes)
            ),
            key=lambda message: message.metadata.dst_node_id,
        )
        addressed = [message.metadata.dst_node_id for message in messages]
        skips = not addressed and not self.strategy.traits.picks_clients
        if skips or len(set(addressed) & set(nodes)) < len(addressed):
            raise RunError(
                f"In round {number} the strategy addressed nodes {addressed[:10]}. It has to send "
                "one message each to some of the nodes that grid.get_node_ids() gives."
            )
        return messages

    def _release(self, exchange: Exchange, turn: list[int], message: Message) -> Message:
        """The aggregator's mean of the turn's uploads, as a reply to the strategy's message."""
        aggregator, number = self.aggregator, exchange.round
        announced = aggregator.announce(self.aggregator_state)
        total, weight = exchange.total(turn, message.content, aggregator, announced)
        streams = self.streams.child("noise", number)
        release = aggregator.release(total, weight, self.aggregator_state, streams)
        if tuple(release.events) != tuple(aggregator.planned_events()):
            raise RunError(
                f"In round {number} the aggregator emitted other events than its planned_events, "
                "so `fedpriv check` would print another guarantee."
            )
        self.aggregator_state = aggregator.adapt(exchange.count, weight, release.state, streams)
        if aggregator.releases_once_a_round:
            self.ledger.book_server(release.events, round_number=number)
        released = Upload.whole(np.asarray(release.mean, dtype=np.float32))
        if self.decode and aggregator.secure:
            # After the noise, which is scaled to the uploads as they were clipped.
            released = self.decode(released, number, None)
        mean = wire.pack(released.dense())
        # A constant count: the cohort's true size is part of what sampling keeps secret.
        metrics = MetricRecord({wire.RECORD_COUNT: 1})
        return Message(RecordDict({wire.ARRAYS: mean, wire.METRICS: metrics}), reply_to=message)
