"""One federation, fully decided but not yet trained: the honest one, or a judge's copy."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from fedpriv.accounting import Ledger
from fedpriv.federation.clients.members import Members
from fedpriv.federation.schedule import Schedule
from fedpriv.federation.server import Server
from fedpriv.federation.strategies.base import UpdateStrategy
from fedpriv.federation.strategies.loading import build_strategy
from fedpriv.judge.game import Variation
from fedpriv.mechanisms import Recipes, plan_recipes
from fedpriv.models import Network
from fedpriv.recording.capture import Witness
from fedpriv.records import Records
from fedpriv.scenario.schema import PrivacyConfig, Scenario
from fedpriv.streams import Streams

_UPLOAD_DEFENCES = {"selective": None, "client_dp": None, "transform": None}


@dataclass(frozen=True, kw_only=True, eq=False)
class Blueprint:
    scenario: Scenario
    network: Network
    records: Records
    rows: Sequence[np.ndarray]
    names: Sequence[str]
    test: Records
    person: np.ndarray | None
    streams: Streams
    variation: Variation = field(default_factory=lambda: Variation(purpose="training"))
    attacker: int | None = None
    """The client whose place the variation's adversary takes."""
    adversary_streams: Streams | None = None

    @cached_property
    def initial(self) -> np.ndarray:
        return self.network.weights.detach().cpu().numpy().copy()

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        """Each client's public record count, canaries included."""
        canaries = self.variation.gradient_canaries
        return tuple(
            len(rows) + (canaries[client].counted if client in canaries else 0)
            for client, rows in enumerate(self.rows)
        )

    @cached_property
    def shares_model(self) -> bool:
        return self.strategy().shares_model

    @cached_property
    def privacy(self) -> PrivacyConfig:
        """The defences that apply: where nothing is uploaded, those on uploads do not."""
        privacy = self.scenario.privacy
        if self.shares_model:
            return privacy
        return privacy.model_copy(update={**_UPLOAD_DEFENCES, "secure_aggregation": False})

    @cached_property
    def schedule(self) -> Schedule:
        return Schedule(
            clients=len(self.rows),
            rounds=self.scenario.rounds,
            fraction=self.scenario.strategy.fraction,
            dropout=self.scenario.strategy.dropout,
            poisson=self.privacy.server_adds_noise,
            absent=self.variation.absent,
            streams=self.streams.child("schedule"),
        )

    @cached_property
    def recipes(self) -> Recipes:
        return plan_recipes(
            self.scenario.training,
            self.privacy,
            sizes=self.sizes,
            rounds_taken=self.schedule.rounds_to_budget_for(),
            rounds=self.schedule.rounds,
            fraction=self.schedule.fraction,
        )

    def strategy(self) -> UpdateStrategy:
        """A new one each time, since strategies keep state."""
        scenario = self.scenario
        streams = self.streams.child("strategy")
        return build_strategy(scenario.strategy, scenario.privacy, self.network, streams)

    def planned_ledger(self) -> Ledger:
        """The ledger as it will stand after training."""
        ledger = self._empty_ledger()
        for client, rounds in enumerate(self.schedule.rounds_taken()):
            events = self.recipes.clients[client].planned_events(
                self.sizes[client], self.network.size
            )
            ledger.book(client, events, rounds)
        if self.recipes.server:
            ledger.book_server(self.recipes.server.planned_events(), self.schedule.rounds)
        return ledger

    def server(self, witness: Witness) -> Server:
        return Server(
            members=self.members(),
            strategy=self.strategy(),
            schedule=self.schedule,
            noise=self.recipes.server,
            secure_aggregation=self.privacy.secure_aggregation,
            streams=self.streams.child("server"),
            ledger=self._empty_ledger(),
            witness=witness,
            weights=self.initial,
        )

    def members(self) -> Members:
        adversary, attacker = self.variation.adversary, self.attacker
        return Members(
            network=self.network.clone(),
            initial=self.initial,
            records=self.records,
            rows=self.rows,
            names=self.names,
            recipes=self.recipes.clients,
            test=self.test,
            streams=self.streams.child("clients"),
            adversaries={} if adversary is None or attacker is None else {attacker: adversary},
            adversary_streams=self.adversary_streams,
            gradient_canaries=self.variation.gradient_canaries,
            fixed_updates=self.variation.fixed_updates,
        )

    def _empty_ledger(self) -> Ledger:
        return Ledger(
            records=self.sizes,
            delta=self.privacy.delta,
            accountant=self.privacy.accountant,
            secure_aggregation=self.privacy.secure_aggregation,
            shares_model=self.shares_model,
            people=self._people,
        )

    @cached_property
    def _people(self) -> Mapping[tuple[tuple[int, int], ...], int] | None:
        """How many persons have each pattern of (client, records there)."""
        if self.person is None:
            return None
        holdings: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for client, rows in enumerate(self.rows):
            for person, count in Counter(self.person[rows].tolist()).items():
                holdings[person].append((client, count))
        return Counter(map(tuple, holdings.values()))
