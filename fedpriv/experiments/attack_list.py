"""A run's attacks: those that the scenario lists, the standard ones, and those that gates add."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

from fedpriv.data import Dataset, Reserve
from fedpriv.errors import InputError
from fedpriv.experiments.default_attacks import (
    gate_attacks,
    graver_attacks,
    on_larger,
    standard_attacks,
    standard_needs,
)
from fedpriv.federation.experiment import Experiment
from fedpriv.judge.attacks.loading import LoadedAttack, load_attack
from fedpriv.judge.attacks.prepared import PreparedAttack, check_ids, prepare_attack
from fedpriv.scenario.schema import STANDARD, AttackConfig, Scenario
from fedpriv.streams import Streams

GATE = "limits.no_leak"
"""The key of the attacks that a gate adds."""
_NON_MEMBERS_TO_POOL = 2000


@dataclass
class AttackList:
    attacks: list[PreparedAttack] = field(default_factory=list)
    gaps: dict[str, str] = field(default_factory=dict)
    """By gated level: why an attack that the gate rests on cannot be set up."""
    advisory: set[str] = field(default_factory=set)
    """The ids of the attacks that count in a gate only if they find a leak."""
    omissions: list[str] = field(default_factory=list)
    """Warnings about the standard attacks that were left out."""


def reserve_for(scenario: Scenario, listed: Sequence[LoadedAttack], dataset: Dataset) -> Reserve:
    """What to hold back from training. A limit adds nothing, so that it never changes the model.

    A recording holds back what the standard attacks would, since any of them may come later.
    """
    least = Reserve()
    if _asks_for_standard(scenario) or scenario.recording.enabled:
        least = Reserve(records=min(_NON_MEMBERS_TO_POOL, len(dataset.train_rows) // 4))
        needs = standard_needs(dataset, scenario.partition)
        listed = [*listed, *(load_attack(config, "attacks") for config in needs)]
    reserves = (attack.reserve(dataset, scenario.partition) for attack in listed)
    return reduce(Reserve.merged, reserves, least)


def list_attacks(
    scenario: Scenario,
    listed: Sequence[LoadedAttack],
    experiment: Experiment,
    streams: Streams,
    *,
    skip_unfit: bool = False,
) -> AttackList:
    """A listed attack that does not fit raises InputError, or with `skip_unfit` gives a warning."""
    found = AttackList()
    for each in listed:
        try:
            found.attacks.append(prepare_attack(each, experiment, streams))
        except InputError as error:
            if not skip_unfit:
                raise
            found.omissions.append(f"{each.id} is left out, as it does not fit this run: {error}")
            found.gaps |= dict.fromkeys(scenario.limits.no_leak, found.omissions[-1])
    check_ids(found.attacks)

    def add(config: AttackConfig, key: str) -> str | None:
        """Add the attack unless it is there already. Returns the reason if it does not fit."""
        reasons = []
        # A gate's victims are the user's choice.
        for placed in [config] if key == GATE else [config, *on_larger(config, experiment)]:
            try:
                attack = prepare_attack(load_attack(placed, key), experiment, streams)
            except InputError as error:
                reasons.append(str(error).removeprefix(key).lstrip(".: "))
                continue
            if not any(_covers(each, attack) for each in found.attacks):
                found.attacks.append(_with_free_id(attack, found.attacks))
            return None
        return reasons[-1]

    def add_first(choices: Sequence[AttackConfig], key: str, *, advisory: bool) -> str | None:
        """Add the first that fits. If none does, returns the last one's reason."""
        known, reason = len(found.attacks), None
        for config in choices:
            if (reason := add(config, key)) is None:
                break
        if advisory:
            found.advisory |= {attack.loaded.id for attack in found.attacks[known:]}
        return reason

    limits = scenario.limits
    if _asks_for_standard(scenario):
        unfit = {
            str(config.id): reason
            for config in standard_attacks(experiment, limits.no_leak)
            if (reason := add(config, "attacks"))
        }
        tested = {attack.loaded.name for attack in found.attacks}
        first = {name.partition("-")[0]: reason for name, reason in reversed(unfit.items())}
        found.omissions += [
            f"attacks: standard leaves out {name}: {reason}"
            for name, reason in reversed(first.items())
            if name not in tested
        ]
    chosen = list(found.attacks)
    if _asks_for_standard(scenario):
        # Unless a gate is held against them, these attacks count in it only by their leaks.
        for choices in graver_attacks(experiment):
            is_gated = limits.malicious_server and choices[0].isolate
            add_first(choices, "attacks", advisory=not is_gated)
    for level in dict.fromkeys(limits.no_leak):
        for wanted in gate_attacks(experiment, level, chosen, limits.malicious_server):
            reason = add_first(wanted.choices, GATE, advisory=wanted.is_advisory)
            if wanted.is_needed and reason is not None:
                name = wanted.choices[-1].name
                found.gaps[level] = f"The limit rests on {name}, which cannot run: {reason}"
    return found


def _asks_for_standard(scenario: Scenario) -> bool:
    for index, config in enumerate(scenario.attacks):
        if config.name == STANDARD:
            if config != AttackConfig(name=STANDARD):
                raise InputError(
                    f"attacks.{index}: standard takes no other key. List an attack beside it."
                )
            return True
    return False


def _covers(listed: PreparedAttack, default: PreparedAttack) -> bool:
    """Whether an attack is the default one, with its options, on at least the same victims."""

    def places(attack: PreparedAttack) -> set[object]:
        settings = (game.case.setting for game in attack.games)
        return {(each.threat, each.victim, each.isolate) for each in settings}

    ours, theirs = listed.loaded.attack, default.loaded.attack
    is_same = type(ours) is type(theirs) and ours.method == theirs.method
    is_standard = listed.loaded.key == "attacks"  # its options only keep it affordable
    has_options = is_standard or ours.options.model_dump() == theirs.options.model_dump()
    return is_same and has_options and places(default) <= places(listed)


def _with_free_id(attack: PreparedAttack, others: Sequence[PreparedAttack]) -> PreparedAttack:
    taken = {planned.id.casefold() for each in others for planned in each.planned()}
    base, number = attack.loaded.id, 1
    while any(planned.id.casefold() in taken for planned in attack.planned()):
        number += 1
        attack = replace(attack, loaded=replace(attack.loaded, id=f"{base}-{number}"))
    return attack
