"""`fedpriv calibrate`: the least noise that provably holds every attacker to a risk."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from fedpriv.cli.options import JsonOption, ScenarioArgument, SetOption, naming
from fedpriv.errors import InputError

if TYPE_CHECKING:
    from fedpriv.experiments.calibration import Calibration, Risk

_CLIENTS_SHOWN = 20


def command(
    source: ScenarioArgument,
    max_advantage: Annotated[
        float | None, typer.Option(metavar="A", help="The largest TPR − FPR to allow.")
    ] = None,
    max_tpr: Annotated[
        float | None, typer.Option(metavar="T", help="The largest true-positive rate to allow.")
    ] = None,
    at_fpr: Annotated[
        float | None, typer.Option(metavar="F", help="The false-positive rate for --max-tpr.")
    ] = None,
    unit: Annotated[
        Literal["record", "person", "participant"] | None,
        typer.Option(help="What to protect. By default the mechanism's own unit."),
    ] = None,
    observer: Annotated[
        Literal["server", "participant", "public"] | None,
        typer.Option(help="From whom. By default the strongest that the mechanism covers."),
    ] = None,
    malicious_server: Annotated[
        bool,
        typer.Option(
            "--malicious-server", help="From a server that picks the weights and the cohorts."
        ),
    ] = False,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find the least noise that provably holds every attacker to a risk."""
    most = _checked_target(max_advantage, max_tpr, at_fpr)
    from fedpriv.scenario import load_scenario

    with naming(source):
        scenario = load_scenario(source, overrides or ())
        from fedpriv.experiments.calibration import Risk, calibrate

        risk = Risk(most=most, at_fpr=at_fpr)
        found = calibrate(scenario, risk, unit, observer, tampers=malicious_server)
    if not as_json:
        _print(found, risk)
        return
    neediest = max(found.clients, key=lambda client: client.noise_multiplier)
    malicious = found.against_malicious_server
    answer = asdict(found.guarantee) | {
        "noise_multiplier": found.noise_multiplier,
        "sample_rate": neediest.sample_rate,
        "steps": neediest.steps,
        "set": found.override,
        "noise_multipliers": found.by_name,
        "clients": [asdict(client) for client in found.clients],
        "malicious_server": asdict(malicious) if malicious else None,
        "warnings": found.warnings,
    }
    typer.echo(json.dumps(answer, indent=2, allow_nan=False))


def _checked_target(advantage: float | None, tpr: float | None, fpr: float | None) -> float:
    if advantage is not None and tpr is None and fpr is None:
        if not 0 < advantage < 1:
            raise InputError(f"--max-advantage is {advantage}, but it must lie between 0 and 1.")
        return advantage
    if advantage is not None or tpr is None or fpr is None:
        raise InputError("Give either --max-advantage, or both --max-tpr and --at-fpr.")
    if not 0 < fpr < 1:
        raise InputError(f"--at-fpr is {fpr}, but it must lie between 0 and 1.")
    if not fpr < tpr < 1:
        raise InputError(
            f"--max-tpr is {tpr}, but it must lie between --at-fpr, which guessing reaches, and 1."
        )
    return tpr


def _print(found: "Calibration", risk: "Risk") -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from fedpriv.accounting import format_epsilon

    table = Table("client", box=None, pad_edge=False)
    for heading in ("records", "sample rate", "steps", "least noise multiplier"):
        table.add_column(heading, justify="right")
    ranked = sorted(found.clients, key=lambda client: -client.noise_multiplier)
    for client in ranked[:_CLIENTS_SHOWN]:
        figures = f"{client.records:,}", f"{client.sample_rate:.4g}", f"{client.steps:,}"
        table.add_row(Text(client.name), *figures, f"{client.noise_multiplier:g}")
    Console().print(table)
    if len(ranked) > _CLIENTS_SHOWN:
        typer.echo(f"The other {len(ranked) - _CLIENTS_SHOWN:,} need no more; --json lists them.")
    guarantee = found.guarantee
    limit = f"an advantage of {risk.most:g}"
    if risk.at_fpr is not None:
        limit = f"a true-positive rate of {risk.most:g} at a false-positive rate of {risk.at_fpr:g}"
    noise = f"A noise multiplier of {found.noise_multiplier:g}"
    typer.echo(
        f"\n{noise if found.is_uniform else 'This noise at each client'} holds every attack on a "
        f"{guarantee.unit} (observer: {guarantee.observer}) to {limit}.\n"
        f"That is ε = {format_epsilon(guarantee.epsilon or 0)} at δ = {guarantee.delta:g} "
        f"({guarantee.adjacency}, {guarantee.accountant} accountant). Apply it with:\n\n"
        f"  --set {found.override}"
    )
    if not found.is_uniform and len(ranked) <= _CLIENTS_SHOWN:
        typer.echo(f"\nor in the scenario, in place of any target_epsilon:\n\n{_as_yaml(found)}")
    malicious = found.against_malicious_server
    if malicious and (malicious.epsilon or 0) > 1.001 * (guarantee.epsilon or 0):
        typer.echo(
            "\nThat needs a server that follows the protocol. Against one that picks the weights "
            f"and the cohorts, ε is {format_epsilon(malicious.epsilon or 0)} and the advantage may "
            f"reach {malicious.max_advantage:.3g}. --malicious-server calibrates for it."
        )
    if found.depends_on_seed:
        typer.echo(
            "\nWith strategy.fraction below 1, the seed decides each client's rounds. "
            "Calibrate again if you change it."
        )
    for warning in found.warnings:
        typer.echo(f"\nWarning: {warning}")


def _as_yaml(found: "Calibration") -> str:
    import yaml

    keys = {"privacy": {found.mechanism: {"noise_multiplier": found.by_name}}}
    return yaml.safe_dump(keys, sort_keys=False, allow_unicode=True).rstrip()
