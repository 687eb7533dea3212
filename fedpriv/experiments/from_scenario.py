"""From a scenario to an experiment and its attacks: all that can be checked before training."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from fedpriv.data import Dataset, Reserve, Split, partition
from fedpriv.errors import exit_as_error
from fedpriv.experiments.attack_list import list_attacks, reserve_for
from fedpriv.experiments.disk import disk_needs
from fedpriv.experiments.limits import validate_limits, validate_min_utility
from fedpriv.experiments.overview import checked
from fedpriv.experiments.owner_warnings import left_out_warnings
from fedpriv.experiments.reading import dataset_of
from fedpriv.experiments.stored_split import StoredSplit, split_digest
from fedpriv.experiments.strategy_settings import with_strategy_settings
from fedpriv.federation.clients import clients_class
from fedpriv.federation.experiment import Experiment
from fedpriv.judge.attacks.loading import LoadedAttack, load_attacks
from fedpriv.judge.attacks.prepared import PreparedAttack
from fedpriv.models import build_network
from fedpriv.recording import Capture
from fedpriv.recording.scope import scope
from fedpriv.results import Checked
from fedpriv.scenario.schema import Scenario
from fedpriv.streams import Streams
from fedpriv.training import check_network
from fedpriv.utility.assessment import main_metric

_KEPT_SPLIT = (
    "The run began with attacks that held back more records from training than these do, and it "
    "keeps that split. A new run of this scenario would train on more."
)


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
    """Warnings about the standard attacks, the records or the owners that were left out."""
    reserve: Reserve = Reserve()  # noqa: RUF009 - frozen
    """What was held back from training."""
    scope: tuple[Capture, ...] = ()
    """What the run records for later attacks."""

    @property
    def metric(self) -> str:
        """The main metric. Raises InputError if `evaluation.metric` cannot be measured."""
        experiment = self.experiment
        return main_metric(experiment.task, experiment.test.y, self.scenario.evaluation.metric)

    def checked(self) -> Checked:
        found = checked(self.scenario, self.experiment, self.attacks)
        warnings = [*found.warnings, *self.omissions, *self.gaps.values()]
        update = {"warnings": warnings, "metric": self.metric}
        if self.scope:
            needs = disk_needs(self.experiment, self.attacks, self.scope)
            return found.model_copy(update=update | {"disk_bytes": sum(n.bytes for n in needs)})
        return found.model_copy(update=update)


def prepare(scenario: Scenario, resuming: Path | None = None) -> PreparedRun:
    """Raises InputError for whatever would otherwise go wrong after training has begun.

    `resuming` is the folder of a run that may have begun already.
    """
    stored = StoredSplit.of(resuming) if resuming else None
    loaded = load_attacks(scenario.attacks)
    dataset = dataset_of(scenario)
    wanted = reserve_for(scenario, loaded, dataset)
    split, reserve = split_for(scenario, dataset, wanted, stored)
    is_earlier = stored is not None and stored.predates_fair_games
    experiment = experiment_on(scenario, dataset, split)
    prepared = prepare_attacks(scenario, loaded, experiment, is_earlier=is_earlier)
    notes = [_KEPT_SPLIT] * (reserve != wanted and not is_earlier)
    return replace(prepared, reserve=reserve, omissions=(*prepared.omissions, *notes))


def prepare_attacks(
    scenario: Scenario,
    loaded: list[LoadedAttack],
    experiment: Experiment,
    *,
    is_earlier: bool = False,
) -> PreparedRun:
    """`is_earlier` is for a run that an earlier release began, which not every attack may fit."""
    streams = Streams.from_seed(scenario.seed)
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
        omissions=(*found.omissions, *left_out_warnings(scenario.partition, experiment)),
        scope=tuple(scope(scenario.recording, experiment)),
    )


def check(scenario: Scenario) -> Checked:
    """Validate the scenario and its data, and work out the guarantees without training."""
    with exit_as_error():
        return prepare(scenario).checked()


def split_for(
    scenario: Scenario, dataset: Dataset, wanted: Reserve, stored: StoredSplit | None
) -> tuple[Split, Reserve]:
    """Where the scenario leaves the clients' sizes open, records are held back for the attacks.

    A resumed run keeps its own split if that holds back all that they want.
    """
    streams = Streams.from_seed(scenario.seed).child("partition")
    sites = scenario.data.clients is not None
    deal = partial(partition, dataset, scenario.partition, streams, sites=sites)
    split, other = deal(wanted), None
    if stored and split_digest(dataset, split) != stored.digest:
        if stored.predates_fair_games:
            other = replace(wanted, non_members=0)
        elif stored.reserve:
            other = stored.reserve.merged(wanted)
    return (deal(other), other) if other else (split, wanted)


def experiment_on(
    scenario: Scenario, dataset: Dataset, split: Split, *, weights: Path | None = None
) -> Experiment:
    """`weights` is a file of starting weights, which takes the place of the scenario's."""
    streams = Streams.from_seed(scenario.seed)
    model = scenario.model.model_copy(update={"weights": str(weights)} if weights else {})
    scenario.check_length(split.sizes)
    task, shape = dataset.task, dataset.input_shape
    build = partial(
        build_network, streams=streams.child("model"), device=scenario.device, task=task
    )
    experiment = Experiment(
        dataset=dataset,
        split=split,
        test=dataset.records.take(dataset.test_rows),
        network=build(model, shape, task.outputs),
        build_network=partial(build, scenario.model.model_copy(update={"weights": None}), shape),
        rounds=scenario.rounds,
        training=scenario.training,
        strategy=scenario.strategy,
        privacy=scenario.privacy,
        streams=streams.child("federation"),
    )
    return with_strategy_settings(experiment)
