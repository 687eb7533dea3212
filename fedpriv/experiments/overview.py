"""What `check` and `simulate` both report about an experiment: its data, and any warnings."""

from collections.abc import Sequence
from importlib.metadata import version

from fedpriv.accounting import Ledger
from fedpriv.experiments.clipping_warnings import count_warnings
from fedpriv.experiments.defence_warnings import defence_warnings
from fedpriv.experiments.disk import disk_needs
from fedpriv.experiments.limits import check_limits
from fedpriv.federation.experiment import Experiment
from fedpriv.federation.guarantees import privacy_result
from fedpriv.federation.people import unlinked_site_warnings
from fedpriv.federation.schedule import called_off_warnings
from fedpriv.federation.strategies.behaviour import behaviour_of
from fedpriv.judge.attacks.prepared import PreparedAttack
from fedpriv.models import Network
from fedpriv.results import Checked, DataSummary, PretrainedSummary
from fedpriv.scenario.schema import Scenario

_LARGE_MEMORY = 4 << 30


def checked(
    scenario: Scenario, experiment: Experiment, attacks: Sequence[PreparedAttack]
) -> Checked:
    ledger = experiment.planned_ledger()
    planned = [each for attack in attacks for each in attack.planned()]
    privacy = privacy_result(experiment, ledger, planned)
    return Checked(
        name=scenario.name,
        parameters=experiment.network.size,
        pretrained=base_summary(experiment.network),
        data=data_summary(experiment),
        privacy=privacy,
        limits=check_limits(scenario.limits, privacy.guarantees, threats=privacy.threats),
        warnings=[*scenario.warnings, *warnings(experiment, attacks, ledger)],
        planned_rounds=experiment.rounds,
        strategy=experiment.strategy.title,
        attacks=planned,
        strategy_memory_bytes=_strategy_memory(experiment),
        disk_bytes=sum(need.bytes for need in disk_needs(experiment, attacks)),
    )


def data_summary(experiment: Experiment) -> DataSummary:
    dataset = experiment.dataset
    return DataSummary(
        records=len(dataset.records),
        classes=len(dataset.class_names),
        sha256=dataset.sha256,
        test_records=len(dataset.test_rows),
        input_shape=list(dataset.input_shape),
        is_image=dataset.is_image,
        is_text=dataset.task.reads_text,
        class_names=list(dataset.class_names),
        class_is_person=dataset.class_is_person,
        client_names=list(experiment.split.names),
        columns=dict(dataset.column_readings),
    )


def base_summary(network: Network) -> PretrainedSummary | None:
    if (module := network.pretrained) is None:
        return None
    return PretrainedSummary(
        name=module.source.name,
        revision=module.source.revision,
        train=module.trains,
        frozen_parameters=sum(p.numel() for p in module.parameters() if not p.requires_grad),
        libraries={name: version(name) for name in ("transformers", "peft")},
    )


def warnings(
    experiment: Experiment, attacks: Sequence[PreparedAttack], ledger: Ledger
) -> list[str]:
    title = experiment.strategy.title
    unlinked = unlinked_site_warnings(experiment.dataset, experiment.privacy.max_sites_per_person)
    found = [*unlinked, *experiment.dataset.warnings, *ledger.warnings()]
    found += defence_warnings(experiment, ledger)
    found += called_off_warnings(experiment.schedule)
    found += count_warnings(experiment.aggregator)
    found += behaviour_of(experiment.strategy).warnings
    found += [f"{attack.loaded.key}: {attack.idle}" for attack in attacks if attack.idle]
    if experiment.defences != experiment.privacy:
        found.append(f"{title} uploads nothing, so the defences on uploads do not apply.")
    if (memory := _strategy_memory(experiment)) > _LARGE_MEMORY:
        found.append(
            f"{title} holds a round's uploads at once, about {memory / 2**30:.0f} GB. "
            "Lower strategy.fraction if that is too much."
        )
    own_code = {
        "privacy.aggregator": experiment.defences.aggregator is not None,
        "training.clients": experiment.training.has_own_clients,
    }
    if (keys := [key for key, used in own_code.items() if used]) and ledger.spent():
        found.append(
            f"The guarantees hold only if your own code in {' and '.join(keys)} does what its "
            "events declare, which fedpriv cannot prove. Test them with an audit."
        )
    return found


def _strategy_memory(experiment: Experiment) -> int:
    """The bytes of one round's uploads that the strategy holds at once."""
    holds = (
        experiment.traits.holds_a_round and not experiment.aggregator.hides_uploads_from_strategy
    )
    return 4 * experiment.network.size * (experiment.schedule.cohort_size if holds else 1)
