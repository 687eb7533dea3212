"""`fedpriv epsilon`: the accountant alone, from noise to ε or back."""

import json
from dataclasses import asdict
from typing import Annotated, Literal

import typer

from fedpriv.cli.options import JsonOption
from fedpriv.errors import InputError

_MOST_SITES = 10_000


def command(
    sample_rate: Annotated[
        float, typer.Option(help="The chance that a step samples a given unit.", metavar="Q")
    ],
    steps: Annotated[int, typer.Option(help="Steps over the whole run.", metavar="T")],
    delta: Annotated[float, typer.Option(help="The δ of the guarantee.", metavar="D")] = 1e-5,
    noise_multiplier: Annotated[
        float | None, typer.Option(help="The noise's deviation, in clip norms.", metavar="S")
    ] = None,
    target_epsilon: Annotated[
        float | None, typer.Option(help="Find the least noise that meets this ε.", metavar="E")
    ] = None,
    accountant: Annotated[
        str, typer.Option(help="prv (the tight one), rdp, zcdp, advanced or naive.", metavar="A")
    ] = "prv",
    unit: Annotated[
        Literal["record", "person"], typer.Option(help="What a step samples and clips.")
    ] = "record",
    sites: Annotated[
        int,
        typer.Option(help="With --unit person: the sites that hold one, all alike.", metavar="N"),
    ] = 1,
    as_json: JsonOption = False,
) -> None:
    """Compute the ε of Poisson-sampled Gaussian steps, or the noise for a target ε."""
    from fedpriv import accounting

    if (noise_multiplier is None) == (target_epsilon is None):
        raise InputError("Give exactly one of --noise-multiplier and --target-epsilon.")
    if not 1 <= sites <= _MOST_SITES:
        raise InputError(f"--sites is {sites}, but it must lie between 1 and {_MOST_SITES:,}.")
    if sites > 1 and unit == "record":
        raise InputError("--sites: a record lies at one site. Add --unit person, or remove it.")
    try:
        if noise_multiplier is None:
            noise_multiplier = accounting.noise_for_epsilon(
                target_epsilon,
                sample_rate=sample_rate,
                steps=steps * sites,
                delta=delta,
                accountant=accountant,
            )
        event = accounting.GaussianEvent(
            mechanism="dp_sgd_person" if unit == "person" else "dp_sgd",
            noise_multiplier=noise_multiplier,
            sample_rate=sample_rate,
            steps=steps,
        )
        everywhere = tuple((site, 1) for site in range(sites))
        ledger = accounting.Ledger(
            records=[1] * sites,
            delta=delta,
            accountant=accountant,
            people={everywhere: 1} if unit == "person" else None,
        )
    except accounting.AccountingError as error:
        option = f"--{error.argument.replace('_', '-')}" if error.argument else "--target-epsilon"
        raise InputError(f"{option}: {error}") from None
    for site in range(sites):
        ledger.book(site, [event])
    guarantee = ledger.guarantee(unit, "server")
    record_epsilon = ledger.guarantee("record", "server").epsilon
    for warning in ledger.warnings():
        typer.echo(f"Warning: {warning}", err=True)
    if as_json:
        asked: dict[str, float | None] = {
            "noise_multiplier": noise_multiplier,
            "sample_rate": sample_rate,
            "steps": steps,
        }
        if unit == "person":
            asked |= {"sites": sites, "record_epsilon": record_epsilon}
        typer.echo(json.dumps(asdict(guarantee) | asked, indent=2, allow_nan=False))
    elif guarantee.epsilon is None:
        typer.echo(f"No guarantee. {guarantee.reason}")
    else:
        typer.echo(
            f"ε = {accounting.format_epsilon(guarantee.epsilon)} at δ = {delta:g}, for adding or "
            f"removing one {unit} ({guarantee.accountant} accountant)\n"
            f"noise multiplier {noise_multiplier:g}, sample rate {sample_rate:g}, {steps:,} steps"
            f"{f' at each of {sites:,} sites' if sites > 1 else ''}\n"
            f"No attacker's advantage (TPR − FPR) can exceed {guarantee.max_advantage:.4g}."
        )
        if unit == "person":
            typer.echo(f"For one record, ε = {accounting.format_epsilon(record_epsilon or 0)}.")
