"""One federation, fully decided but not yet trained."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import torch

from fedpriv.accounting import Event, Ledger
from fedpriv.data import Dataset, Split
from fedpriv.errors import InputError
from fedpriv.federation.clients import Clients, SequentialClients, clients_class
from fedpriv.federation.clients.adversarial import AdversarialClients
from fedpriv.federation.clients.app import Node
from fedpriv.federation.evaluation import Tester
from fedpriv.federation.exchange import Listener
from fedpriv.federation.people import People, find_people
from fedpriv.federation.schedule import Schedule, book_turns
from fedpriv.federation.server import Server
from fedpriv.federation.strategies import (
    UpdateStrategy,
    build_strategy,
    check_combination,
    without_defence,
)
from fedpriv.federation.strategies.behaviour import plain_mean
from fedpriv.federation.tampering import MaliciousServer
from fedpriv.federation.transport.summing import Decode
from fedpriv.federation.transport.worker import Worker
from fedpriv.mechanisms import GradientCanaries, Recipe, Upload, plan_recipes
from fedpriv.mechanisms.aggregators import Aggregator, Sampling, build_aggregator
from fedpriv.mechanisms.defence import LoadedDefence
from fedpriv.mechanisms.noise_levels import for_more_or_fewer
from fedpriv.models import Network
from fedpriv.records import Records
from fedpriv.scenario.schema import PrivacyConfig, StrategyConfig, TrainingConfig
from fedpriv.streams import Streams
from fedpriv.tasks import Task
from fedpriv.threat import Setting, StrategyTraits, Threat
from fedpriv.threat.traits import strategy_maker
from fedpriv.training.defence_trial import load_defence


@dataclass(frozen=True, kw_only=True, eq=False)
class Experiment:
    """A control is `dataclasses.replace(experiment, ...)`.

    The schedule, the noise levels and the aggregator are derived from the fields, so they follow
    any change: a control with other client sizes still meets `target_epsilon`.
    """

    dataset: Dataset
    split: Split
    test: Records
    network: Network
    """The untrained model. Clone it before use."""
    build_network: Callable[[int], Network]
    """Builds the same architecture with so many outputs."""
    rounds: int
    training: TrainingConfig
    strategy: StrategyConfig
    privacy: PrivacyConfig
    streams: Streams
    threat: Threat = field(default_factory=Threat)
    label: str = "training"
    """Shown beside the progress bar."""

    # For audits:
    gradient_canaries: Mapping[int, GradientCanaries] = field(default_factory=dict)
    """By client: extra records whose gradients are given."""
    fixed_updates: Mapping[int, Upload] = field(default_factory=dict)
    """By client: what takes the place of its local training. Its defences still apply."""
    absent: frozenset[int] = frozenset()
    """Clients that count towards the expected cohort but never upload."""
    records_decoded: bool = False
    """Uploads are recorded as the server decodes them, since a few coordinates cannot be later."""
    original_people: People | None = None
    """In a copy with other rows: the original's persons, whom its noise goes on allowing for."""

    def with_clients(
        self, rows: Sequence[np.ndarray], records: Records | None = None
    ) -> "Experiment":
        """The same, with each client holding these rows: of `records`, or else of the data set.

        There may be more or fewer clients. The test split stays. Persons are kept only where
        DP-SGD clips them; each of `records` is then a person of its own, unless they say otherwise.
        """
        dataset, nothing = self.dataset, np.empty(0, dtype=np.int64)
        if records is not None:
            every = np.arange(len(records))
            dataset = replace(
                dataset,
                records=Records(records.x, records.y),
                train_rows=every,
                test_rows=nothing,
                owner=None,
                person=every if records.person is None else records.person,
                person_links=None,
                groups={},
                is_given_test=None,
            )
        original = None
        if not self.privacy.clips_persons:
            dataset = replace(dataset, person=None)
        elif len(rows) >= len(self.sizes):
            original = self.people
        names, privacy = self.split.names, self.privacy
        if len(rows) != len(names):
            names = tuple(map(str, range(len(rows))))
            privacy = for_more_or_fewer(privacy, self.split.names, len(rows))
        return replace(
            self,
            dataset=dataset,
            split=Split(rows=tuple(rows), names=names, spare=nothing),
            privacy=privacy,
            original_people=original,
        )

    def with_extra_output(self) -> "Experiment":
        """The same, with one more output on the model, which keeps the weights that it had."""
        wider = self.build_network(self.network.num_classes + 1)
        targets = wider.module.state_dict()
        with torch.no_grad():
            for name, tensor in self.network.module.state_dict().items():
                targets[name][tuple(map(slice, tensor.shape))] = tensor
        return replace(self, network=wider)

    def undefended(self) -> "Experiment":
        """The same records, seeds and training with no defence.

        A strategy that may be one half of the defence gives way to the plain mean.
        """
        strategy = without_defence(self.strategy)
        if self.strategy_may_decode:
            strategy = plain_mean(strategy)
        return replace(self, privacy=self.privacy.undefended(), strategy=strategy, label="control")

    @property
    def strategy_may_decode(self) -> bool:
        """Whether the user's own strategy may undo the user's own defence, and so need it."""
        home = getattr(strategy_maker(self.strategy), "__module__", "").partition(".")[0]
        return self.privacy.own_defence is not None and home not in ("flwr", "fedpriv_strategies")

    @property
    def task(self) -> Task:
        return self.network.task

    @cached_property
    def initial(self) -> np.ndarray:
        return self.network.weights.detach().cpu().numpy().copy()

    def records_of(self, client: int) -> Records:
        """A copy of the client's training records."""
        rows, person = self.split.rows[client], self.dataset.linked_person
        records = self.dataset.records.take(rows)
        if person is None or not self.privacy.clips_persons:
            return records
        # The data set's own numbers would show where in the source a person stands.
        return records.about(np.unique(person[rows], return_inverse=True)[1])

    @cached_property
    def people(self) -> People | None:
        """Where the persons' records lie, or may lie. None where no persons are known."""
        if self.dataset.person is None:
            return None
        # A client whose update is fixed never reads its records.
        rows = [
            each[:0] if client in self.fixed_updates else each
            for client, each in enumerate(self.split.rows)
        ]
        find = partial(find_people, self.dataset, rows, self.split.names)
        if self.original_people:
            return find(None).allowing_for(self.original_people)
        return find(self.privacy.max_sites_per_person)

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        """Each client's public record count, canaries included."""
        canaries = self.gradient_canaries
        return tuple(
            size + (canaries[client].counted if client in canaries else 0)
            for client, size in enumerate(self.split.sizes)
        )

    @cached_property
    def traits(self) -> StrategyTraits:
        return self._new_strategy().traits

    @cached_property
    def defences(self) -> PrivacyConfig:
        """The part of `privacy` that applies: where nothing is uploaded, only DP-SGD does."""
        return self.privacy if self.traits.shares_model else self.privacy.without_upload_defences()

    @cached_property
    def defence(self) -> LoadedDefence | None:
        """`privacy.defence`, tried on this model."""
        if self.defences.defence is None:
            return None
        if not issubclass(clients_class(self.training.clients), SequentialClients):
            raise InputError(
                "privacy.defence: the clients in training.clients would not apply it. Subclass "
                "SequentialClients there, or remove one of the two keys."
            )
        return load_defence(
            self.defences, self.training, self.network, rounds=self.rounds, sizes=self.sizes
        )

    @property
    def has_own_models(self) -> bool:
        """Whether each client ends with a model of its own, on which its utility is measured."""
        return not self.traits.shares_model or bool(self.defence and self.defence.local)

    @cached_property
    def aggregator(self) -> Aggregator:
        aggregator = build_aggregator(self.defences, self._fixed_cohorts().sampling)
        check_combination(self.strategy, self.traits, aggregator)
        return aggregator

    @cached_property
    def schedule(self) -> Schedule:
        return self._fixed_cohorts().suited_to(self.aggregator)

    def _fixed_cohorts(self) -> Schedule:
        sampling = Sampling.of(self.strategy, len(self.sizes), self.rounds)
        return Schedule.of(sampling, self.absent, self.streams.child("schedule"))

    @cached_property
    def rounds_taken(self) -> list[int]:
        """For each client, in how many rounds it will train."""
        return self.schedule.rounds_taken()

    @cached_property
    def recipes(self) -> tuple[Recipe, ...]:
        """How each client trains and defends its update."""
        if self.defences.clips_persons and self.people is None:
            raise InputError(
                "privacy.dp_sgd.unit: person needs to know whom each record is about. Set "
                "data.person to the table's column that says so, or use unit: record."
            )
        return plan_recipes(
            self.training,
            self.defences,
            sizes=self.sizes,
            rounds_taken=self.schedule.rounds_to_budget_for(),
            rounds=self.rounds,
            fraction=self.strategy.fraction,
            task=self.task,
            names=self.split.names,
            overlaps=self.people.overlaps if self.people else (),
            defence=self.defence,
            aggregator=self.aggregator,
        ).clients

    def setting(self) -> Setting:
        """What everybody knows of the protocol. An attack's own place in it is still to be set."""
        dataset = self.dataset
        return Setting(
            observer="public",
            attacker=None,
            victim=None,
            rounds=self.rounds,
            client_sizes=self.sizes,
            input_shape=dataset.input_shape,
            class_names=dataset.class_names,
            is_image=dataset.is_image,
            columns=dataset.columns,
            training=self.training,
            strategy=self.strategy.model_copy(deep=True),
            privacy=self.defences.model_copy(deep=True),
            recipes=self.recipes,
            declared_traits=self.traits,
            declared_aggregator=self.aggregator,
        )

    def clients(self) -> Clients:
        honest = clients_class(self.training.clients)(self)
        return AdversarialClients(honest) if self.threat.adversaries else honest

    def worker(self) -> Worker:
        # Derived here, once, so that each worker's copy of the experiment arrives with them.
        _ = self.recipes, self.initial
        return Worker(
            node=Node(self.clients(), self.network.size, Tester(self)),
            aggregator=self.aggregator,
            clients=len(self.sizes),
            device=self.network.device.type,
            decode=self._decode(),
        )

    def server(self, listener: Listener | None = None) -> Server:
        """A server that has trained no round yet."""
        steps, batch = self.training.steps_per_round, self.training.batch_size
        work = self.network.record_work
        kind: Callable[..., Server] = Server
        schedule = self.schedule
        if (adversary := self.threat.server_adversary) is not None:
            schedule = self._reachable()
            kind = partial(
                MaliciousServer,
                adversary=adversary,
                colluders=self.threat.clients,
                least_cohort=self.setting().least_cohort,
                same_model_check=self.privacy.same_model_check,
            )
        return kind(
            names=self.split.names,
            work=[steps(size) * min(size, batch) * work for size in self.split.sizes],
            strategy=self._new_strategy(),
            schedule=schedule,
            aggregator=self.aggregator,
            streams=self.streams.child("server"),
            listener=listener,
            decode=self._decode(),
            records_decoded=self.records_decoded,
            ledger=self.empty_ledger(),
            weights=self.initial,
        )

    def turns(self, round_number: int) -> list[list[int]]:
        """A round's cohort, in the groups that an honest server trains one after another."""
        cohort = self.schedule.cohort(round_number)
        if not self.traits.takes_turns:
            return [cohort]
        stream = self.streams.child("server").numpy("turns", round_number)
        return self._new_strategy().turns(cohort, stream)

    def empty_ledger(self) -> Ledger:
        return Ledger(
            records=self.sizes,
            delta=self.privacy.delta,
            accountant=self.privacy.accountant,
            secure_aggregation=self.aggregator.secure,
            shares_model=self.traits.shares_model,
            people=self.people.holdings if self.people else None,
            assumption=self.people.assumption if self.people else "",
            colluders=self.privacy.colluders,
        )

    def planned_ledger(self) -> Ledger:
        """The ledger as it will stand after training."""
        ledger, aggregator = self.empty_ledger(), self.aggregator
        book_turns(ledger, self.schedule, list(map(self.planned_events, range(len(self.sizes)))))
        if aggregator.releases_once_a_round:
            ledger.book_server(aggregator.planned_events(), self.rounds)
        elif events := self._new_strategy().events:
            ledger.book_server(events, self.rounds)
        return ledger

    def planned_events(self, client: int) -> tuple[Event, ...]:
        """What one of the client's turns will book."""
        own = self.recipes[client].planned_events(self.sizes[client], self.network.size)
        return own + self.aggregator.planned_client_events()

    def _reachable(self) -> Schedule:
        """The schedule that calls everyone, of whom some still drop out."""
        return Schedule(
            clients=len(self.sizes),
            rounds=self.rounds,
            fraction=1,
            dropout=self.strategy.dropout,
            poisson=False,
            absent=self.absent,
            streams=self.streams.child("schedule"),
        )

    def _decode(self) -> Decode | None:
        return self.defence.decode if self.defence and self.defence.decodes else None

    def _new_strategy(self) -> UpdateStrategy:
        return build_strategy(self.strategy, self.network, self.streams.child("strategy"))
