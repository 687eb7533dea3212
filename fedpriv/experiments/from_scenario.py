"""From a scenario to an experiment and its attacks: all that can be checked before training."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from fedpriv.data import load_dataset, partition
from fedpriv.errors import exit_as_error
from fedpriv.experiments.attack_list import list_attacks, reserve_for
from fedpriv.experiments.limits import validate_limits, validate_min_utility
from fedpriv.experiments.overview import checked
from fedpriv.experiments.stored_split import StoredSplit, split_digest
from fedpriv.experiments.strategy_settings import with_strategy_settings
from fedpriv.federation.clients import clients_class
from fedpriv.federation.experiment import Experiment
from fedpriv.judge.attacks.loading import LoadedAttack, load_attacks
from fedpriv.judge.attacks.prepared import PreparedAttack
from fedpriv.models import build_network
from fedpriv.results import Checked
from fedpriv.scenario.schema import Scenario
from fedpriv.streams import Streams
from fedpriv.training import check_network
from fedpriv.utility.assessment import main_metric


@dataclass(frozen=True, kw_only=True, eq=False)
class PreparedRun:
    """A scenario, with the objects that were built from it."""

    scenario: Scenario
    experiment: Experiment
    attacks: tuple[PreparedAttack, ...]
    gaps: Mapping[str, str] = field(default_factory=dict)
    """By level: why an attack that its `no_leak` limit rests on cannot be set up."""
    advisory: frozenset[str] = frozenset()
    """The ids of the attacks that count in a `no_leak` limit only if they find a leak."""
    omissions: tuple[str, ...] = ()
    """Warnings about the standard attacks that were left out."""

    @property
    def metric(self) -> str:
        """The main metric. Raises InputError if `evaluation.metric` cannot be measured."""
        experiment = self.experiment
        return main_metric(experiment.task, experiment.test.y, self.scenario.evaluation.metric)

    def checked(self) -> Checked:
        found = checked(self.scenario, self.experiment, self.attacks)
        warnings = [*found.warnings, *self.omissions, *self.gaps.values()]
        return found.model_copy(update={"warnings": warnings, "metric": self.metric})


def prepare(scenario: Scenario, resuming: Path | None = None) -> PreparedRun:
    """Raises InputError for whatever would otherwise go wrong after training has begun.

    `resuming` is the folder of a run that may have begun already.
    """
    stored = StoredSplit.of(resuming) if resuming else None
    is_earlier = stored is not None and stored.predates_fair_games
    streams = Streams.from_seed(scenario.seed)
    loaded = load_attacks(scenario.attacks)
    experiment = with_strategy_settings(_experiment(scenario, loaded, streams, stored))
    metric = main_metric(experiment.task, experiment.test.y, scenario.evaluation.metric)
    validate_min_utility(scenario.limits, metric, experiment.task.metrics()[metric])
    clients_class(scenario.training.clients)
    check_network(experiment.network.clone(), experiment.recipes[0])
    found = list_attacks(scenario, loaded, experiment, streams, skip_unfit=is_earlier)
    ids = [planned.id for attack in found.attacks for planned in attack.planned()]
    if not is_earlier:  # a limit on a skipped attack fails later, for want of evidence
        validate_limits(scenario.limits, ids, metric=experiment.task.metric)
    return PreparedRun(
        scenario=scenario,
        experiment=experiment,
        attacks=tuple(found.attacks),
        gaps=found.gaps,
        advisory=frozenset(found.advisory),
        omissions=tuple(found.omissions),
    )


def check(scenario: Scenario) -> Checked:
    """Validate the scenario and its data, and work out the guarantees without training."""
    with exit_as_error():
        return prepare(scenario).checked()


def _experiment(
    scenario: Scenario, attacks: list[LoadedAttack], streams: Streams, stored: StoredSplit | None
) -> Experiment:
    """Where the scenario leaves the clients' sizes open, records are held back for the attacks."""
    dataset = load_dataset(scenario.data, streams.child("data"), scenario.evaluation.groups)
    reserve, sites = reserve_for(scenario, attacks, dataset), scenario.data.clients is not None
    deal = partial(partition, dataset, scenario.partition, streams.child("partition"), sites=sites)
    split = deal(reserve)
    if stored and stored.predates_fair_games and split_digest(dataset, split) != stored.digest:
        split = deal(replace(reserve, non_members=0))
    scenario.check_length(split.sizes)
    task, shape = dataset.task, dataset.input_shape
    build = partial(
        build_network, streams=streams.child("model"), device=scenario.device, task=task
    )
    return Experiment(
        dataset=dataset,
        split=split,
        test=dataset.records.take(dataset.test_rows),
        network=build(scenario.model, shape, task.outputs),
        build_network=partial(build, scenario.model.model_copy(update={"weights": None}), shape),
        rounds=scenario.rounds,
        training=scenario.training,
        strategy=scenario.strategy,
        privacy=scenario.privacy,
        streams=streams.child("federation"),
    )
