"""Run the attacks on an app's traffic, with the app without its noise as the positive control."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from fedpriv.accounting import Ledger
from fedpriv.apps.attacks.model import trained_model
from fedpriv.apps.attacks.records import Holding, held_out, withheld
from fedpriv.apps.attacks.traffic import AppExperiment, Traffic
from fedpriv.apps.booking import NodeAccount
from fedpriv.apps.client import WatchedClient
from fedpriv.apps.isolation import isolated
from fedpriv.apps.setup import Setup
from fedpriv.apps.transcript import Transcript, run_app
from fedpriv.apps.watching.observations import Orders
from fedpriv.errors import InputError, RunError, describe_error
from fedpriv.experiments.attack_results import store_results
from fedpriv.federation.transport.transports import in_process
from fedpriv.judge.attacks.controls import settled
from fedpriv.judge.attacks.loading import load_attack
from fedpriv.judge.attacks.prepared import Outcome, prepare_attack
from fedpriv.judge.runs import Runs
from fedpriv.judge.standards import needs_control
from fedpriv.results import AttackResult
from fedpriv.scenario.schema import AttackConfig

_MOST_VICTIMS = 20
_MOST_VICTIMS_OF_A_PARTICIPANT = 5
_WITHHELD = (
    "The nodes have no fair non-members of their own, so the attacks are on a second run, in which "
    "a quarter of each node's records are blank."
)
_TRANSFORMED = (
    "The app changes its weights before it sends them, and the attack does not adapt to that. One "
    "that does may learn more."
)
_RESCALED = "The app rescales each batch after its loader, which the attack does not do."
_OTHER_RULE = (
    "The attack reads successive global models as plain averages, which this server's are not."
)


@dataclass
class Attacks:
    results: list[AttackResult] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    parameters: int = 0
    data: dict[str, object] = field(default_factory=dict)
    """What the attacks add to the `DataSummary`."""


def attack_app(
    setup: Setup, run: Transcript, accounts: Sequence[NodeAccount], ledger: Ledger, folder: Path
) -> Attacks:
    """Attacks that cannot be set up give a warning, since the checks stand without them."""
    if not any(account.tables for account in accounts):
        cause = "the training records were not found. Name their loader with --data"
        return Attacks(warnings=[f"No attack ran, so no leak was measured: {cause}."])
    try:
        return _attack(setup, run, accounts, ledger, folder)
    except (InputError, RunError) as error:
        return Attacks(
            warnings=[f"No attack ran, so no leak was measured: {error}".rstrip(".") + "."]
        )


def _attack(
    setup: Setup, source: Transcript, accounts: Sequence[NodeAccount], ledger: Ledger, folder: Path
) -> Attacks:
    run, orders, note = source, Orders(), []
    if (holdings := held_out(source, accounts)) is None:
        holdings, changes = withheld(accounts, setup.streams)
        orders, note = Orders(changes=changes), [_WITHHELD]
        run = run_app(setup, source.folder / "withheld", orders)
        _require_blanked(source, run, holdings)
    found, played = _play_apart(setup, source, run, holdings, ledger, None)
    sites = {draw.site for release in source.releases() for draw in release.draws}
    waiting = [
        key for key, outcomes in played.items() if any(needs_control(f) for _, f in outcomes)
    ]
    if sites and waiting:
        silent = run_app(
            setup, source.folder / "control", replace(orders, gains=dict.fromkeys(sites, 0))
        )
        _, controls = _play_apart(setup, source, silent, holdings, ledger.blank(), waiting)
        for key, undefended in controls.items():
            played[key] = settled(played[key], [finding for _, finding in undefended])
    for key, outcomes in played.items():
        noted = [(p, replace(each, notes=[*note, *each.notes])) for p, each in outcomes]
        found.results += store_results(noted, folder, source.folder / f"{key}.json")
    return found


def _require_blanked(source: Transcript, run: Transcript, holdings: Mapping[int, Holding]) -> None:
    """A record that was trained on after all would be no non-member, and would hide a leak."""
    trained = set().union(*(turn.seen.inputs for turn in run.training))
    members, others = (
        {each for part in parts for each in part.table.hashes[part.chosen].tolist()}
        for parts in zip(*((e.members, e.others) for e in holdings.values()), strict=True)
    )
    sources = {batch.source for turn in run.training for batch in turn.seen.trained_on}
    known = {holding.members.table.source for holding in holdings.values()}
    if trained & (others - members) or not (trained & members or sources & known):
        raise InputError("the app's records are not the same from one run to the next")


def _play_apart(
    setup: Setup,
    source: Transcript,
    run: Transcript,
    holdings: Mapping[int, Holding],
    ledger: Ledger,
    only: Sequence[str] | None,
) -> tuple[Attacks, dict[str, list[Outcome]]]:
    """The attacks use the app's model, so they run in a process that has imported the app.

    With `only`, this is the control for the attacks of those ids.
    """

    def play() -> tuple[Attacks, dict[str, list[Outcome]]]:
        try:
            return _play(setup, source, run, holdings, ledger, only)
        except (InputError, RunError):
            raise
        except Exception as error:
            raise RunError(
                f"the app's model does not suit them ({describe_error(error)})"
            ) from error

    return isolated(replace(setup.host, timeout=math.inf), play, "The attacks")


def _play(
    setup: Setup,
    source: Transcript,
    run: Transcript,
    holdings: Mapping[int, Holding],
    ledger: Ledger,
    only: Sequence[str] | None,
) -> tuple[Attacks, dict[str, list[Outcome]]]:
    client = WatchedClient(setup, setup.streams.child("attacks"), source.answers)
    first = next(turn for turn in source.training if turn.node in holdings)
    traffic = Traffic(source, holdings, trained_model(client, first))
    experiment = traffic.experiment(run, setup.streams.child("judge"), is_noised=only is None)
    attacker = max(holdings)
    recording, is_plain = traffic.record(
        run, experiment, attacker, ledger, run.folder / "sightings"
    )
    runs = Runs(
        honest=recording, scratch=run.folder, transport=in_process, on_round=lambda *_: None
    )
    is_readable = traffic.model.sends_trained_weights or bool(first.seen.of_kind("local_dp"))
    is_readable = is_readable or any(
        e.mechanism and e.mechanism.clips_at_client for e in source.server.seen.releases
    )
    doubts = [
        None if is_readable else _TRANSFORMED,
        None if traffic.inputs_are_records else _RESCALED,
    ]
    found, played = _described(experiment), {}
    for config in _configs(experiment, sorted(holdings), has_final=run.server.final is not None):
        key = str(config.id)
        if only is not None and key not in only:
            continue
        try:
            attack = prepare_attack(load_attack(config, key), experiment, setup.streams)
        except InputError as error:
            found.warnings.append(f"This attack was left out: {str(error).partition(' Lower ')[0]}")
            continue
        misreads = config.observer == "participant" and not (
            is_plain or source.server.seen.releases
        )
        outcomes = attack.play(runs)
        if only is None and all(each.score is None for _, each in outcomes):
            # The rest of the summary is advice about a scenario's keys.
            reason = outcomes[0][1].summary.partition(" Lower ")[0]
            found.warnings.append(f"{key}: {reason}")
            continue
        played[key] = [
            (
                planned,
                each
                if each.is_bounded_near_chance
                else each.doubted(*doubts, _OTHER_RULE * misreads),
            )
            for planned, each in outcomes
        ]
    return found, played


def _configs(
    experiment: AppExperiment, nodes: list[int], *, has_final: bool
) -> Iterator[AttackConfig]:
    """The attacks that need no training of their own."""
    smallest = min(nodes, key=experiment.sizes.__getitem__)

    def config(name: str, observer: str, most: int, **keys: int) -> AttackConfig:
        victim = smallest if smallest != keys.get("attacker") else nodes[0]
        place = {"observer": observer, "victim": "all" if len(nodes) <= most else victim}
        return AttackConfig.model_validate(
            {"name": name, "id": f"{name}-{observer}", **place, **keys}
        )

    yield config("membership", "server", _MOST_VICTIMS)
    if len(nodes) > 1:
        yield config(
            "membership", "participant", _MOST_VICTIMS_OF_A_PARTICIPANT, attacker=nodes[-1]
        )
    if has_final:
        yield config("membership", "public", _MOST_VICTIMS)
    yield config("gradient_leakage", "server", 0)


def _described(experiment: AppExperiment) -> Attacks:
    dataset = experiment.dataset
    facts: dict[str, object] = {
        "classes": len(dataset.class_names),
        "class_names": list(dataset.class_names),
        "input_shape": list(dataset.input_shape),
        "is_image": dataset.is_image,
    }
    return Attacks(parameters=experiment.network.size, data=facts)
