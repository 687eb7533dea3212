"""From a scenario to a plan: everything that can be checked and decided before training."""

from dataclasses import dataclass
from functools import reduce

from fedpriv.accounting import Ledger
from fedpriv.data import Dataset, Reserve, Split, load_dataset, partition
from fedpriv.experiments.limits import check_limits, validate_limits
from fedpriv.federation.experiment import Blueprint
from fedpriv.judge.attacks.prepared import Trial, load_entries, prepare_trials
from fedpriv.mechanisms import check_network
from fedpriv.models import build_network
from fedpriv.results import Checked, DataSummary, PlannedAttack, PrivacyResult
from fedpriv.scenario.schema import Scenario
from fedpriv.streams import Streams
from fedpriv.threat import Setting

_LARGE_MEMORY = 4 << 30


@dataclass(frozen=True, kw_only=True, eq=False)
class Plan:
    scenario: Scenario
    dataset: Dataset
    split: Split
    blueprint: Blueprint
    trials: tuple[Trial, ...]
    streams: Streams

    @property
    def attacks(self) -> list[PlannedAttack]:
        return [planned for trial in self.trials for planned in trial.planned()]

    def data_summary(self) -> DataSummary:
        dataset = self.dataset
        return DataSummary(
            records=len(dataset.records),
            classes=len(dataset.class_names),
            sha256=dataset.sha256,
            test_records=len(dataset.test_rows),
            input_shape=list(dataset.input_shape),
            is_image=dataset.is_image,
            class_names=list(dataset.class_names),
            class_is_person=dataset.class_is_person,
            client_names=list(self.split.names),
            columns=dict(dataset.column_readings),
        )

    def strategy_memory(self) -> int:
        """The bytes of one round's uploads that the strategy holds at once."""
        blueprint = self.blueprint
        privacy, strategy = blueprint.privacy, blueprint.strategy()
        pooled = privacy.secure_aggregation or privacy.server_adds_noise
        held = blueprint.schedule.cohort_size if strategy.holds_a_round and not pooled else 1
        return 4 * blueprint.network.size * held

    def warnings(self, ledger: Ledger) -> list[str]:
        found = [*self.dataset.warnings, *ledger.warnings()]
        found += [f"{trial.entry.key}: {trial.idle}" for trial in self.trials if trial.idle]
        if self.blueprint.privacy != self.scenario.privacy:
            found.append(
                f"{self.scenario.strategy.title} uploads nothing, so the defences on uploads "
                "do not apply."
            )
        if (memory := self.strategy_memory()) > _LARGE_MEMORY:
            found.append(
                f"{self.scenario.strategy.title} holds a round's uploads at once, about "
                f"{memory / 2**30:.0f} GB. Lower strategy.fraction if that is too much."
            )
        return found

    def checked(self) -> Checked:
        ledger = self.blueprint.planned_ledger()
        privacy = PrivacyResult(guarantees=ledger.guarantees(), clients=ledger.clients())
        return Checked(
            name=self.scenario.name,
            parameters=self.blueprint.network.size,
            data=self.data_summary(),
            privacy=privacy,
            limits=check_limits(self.scenario.limits, privacy.guarantees),
            warnings=self.warnings(ledger),
            planned_rounds=self.scenario.rounds,
            strategy=self.scenario.strategy.title,
            attacks=self.attacks,
            strategy_memory_bytes=self.strategy_memory(),
        )


def make_plan(scenario: Scenario) -> Plan:
    """Raises InputError for whatever would otherwise go wrong after training has begun."""
    streams = Streams.from_seed(scenario.seed)
    entries = load_entries(scenario.attacks)
    dataset = load_dataset(scenario.data, streams.child("data"))
    reserves = (entry.reserve(dataset, scenario.partition) for entry in entries)
    split = partition(
        dataset,
        scenario.partition,
        streams.child("partition"),
        reduce(Reserve.merged, reserves, Reserve()),
        sites=scenario.data.clients is not None,
    )
    classes = len(dataset.class_names)
    network = build_network(
        scenario.model, dataset.input_shape, classes, streams.child("model"), scenario.device
    )
    blueprint = Blueprint(
        scenario=scenario,
        network=network,
        records=dataset.records,
        rows=split.rows,
        names=split.names,
        test=dataset.records.take(dataset.test_rows),
        person=dataset.person,
        streams=streams.child("federation"),
    )
    check_network(network.clone(), blueprint.recipes.clients[0])
    facts = Setting(
        observer="public",
        attacker=None,
        victim=None,
        rounds=scenario.rounds,
        client_sizes=blueprint.sizes,
        input_shape=dataset.input_shape,
        class_names=dataset.class_names,
        is_image=dataset.is_image,
        columns=dataset.columns,
        training=scenario.training,
        strategy=scenario.strategy.model_copy(deep=True),
        privacy=blueprint.privacy.model_copy(deep=True),
        recipes=blueprint.recipes.clients,
    )
    taken = blueprint.schedule.rounds_taken() if entries else []
    plan = Plan(
        scenario=scenario,
        dataset=dataset,
        split=split,
        blueprint=blueprint,
        trials=tuple(prepare_trials(entries, facts, dataset, split, network, streams, taken)),
        streams=streams,
    )
    validate_limits(scenario.limits, [attack.id for attack in plan.attacks])
    return plan


def check(scenario: Scenario) -> Checked:
    """Validate the scenario and its data, and work out the guarantees without training."""
    return make_plan(scenario).checked()
