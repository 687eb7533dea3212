"""The base of strategies that work on flat updates, which may be sparse."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedpriv.accounting import Event
from fedpriv.federation import wire
from fedpriv.scenario.schema import StrategyConfig
from fedpriv.threat import StrategyTraits


@dataclass(eq=False)
class UpdateStrategy(Strategy):
    """A Flower Strategy whose arrays are one flat vector, and whose replies are updates.

    The server picks the cohort, and shows the strategy only the nodes whose turn it is.
    """

    config: StrategyConfig

    # The traits, which `fedpriv.threat.StrategyTraits` explains.
    shares_model: ClassVar[bool] = True
    takes_turns: ClassVar[bool] = False
    adds_uploads: ClassVar[bool] = False
    needs_only_the_mean: ClassVar[bool] = False
    needs_each_upload: ClassVar[bool] = False
    holds_a_round: ClassVar[bool] = False

    @property
    def traits(self) -> StrategyTraits:
        return StrategyTraits.of(self)

    @property
    def events(self) -> tuple[Event, ...]:
        """What the ledger is told each round about noise in the strategy, which proves nothing."""
        return ()

    def finish(self) -> None:
        """Called after the last round. Raises RunError if the run has no result."""

    def turns(self, cohort: list[int], stream: np.random.Generator) -> list[list[int]]:
        """The round's turns. The clients of one turn all start from the same global model."""
        return [cohort]

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self._weights = wire.unpack_dense(arrays)
        content = self.download(arrays, config)
        return [Message(content, node, MessageType.TRAIN) for node in grid.get_node_ids()]

    def download(self, arrays: ArrayRecord, config: ConfigRecord) -> RecordDict:
        """What each client of this turn is sent."""
        return RecordDict({wire.ARRAYS: arrays, wire.CONFIG: config})

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Clients are never asked about their own records: no guarantee would cover it."""
        return []

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        return None

    def summary(self) -> None:
        """Nothing is logged; the run prints its own plan."""
