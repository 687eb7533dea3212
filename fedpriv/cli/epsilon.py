"""`fedpriv epsilon`: the accountant alone, from noise to ε or back."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from fedpriv.cli.options import JsonOption
from fedpriv.errors import InputError


def command(
    sample_rate: Annotated[
        float, typer.Option(help="The chance that a step samples a given record.", metavar="Q")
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
    as_json: JsonOption = False,
) -> None:
    """Compute the ε of Poisson-sampled Gaussian steps, or the noise for a target ε."""
    from fedpriv import accounting

    if (noise_multiplier is None) == (target_epsilon is None):
        raise InputError("Give exactly one of --noise-multiplier and --target-epsilon.")
    try:
        if noise_multiplier is None:
            noise_multiplier = accounting.noise_for_epsilon(
                target_epsilon,
                sample_rate=sample_rate,
                steps=steps,
                delta=delta,
                accountant=accountant,
            )
        event = accounting.GaussianEvent(
            mechanism="dp_sgd",
            noise_multiplier=noise_multiplier,
            sample_rate=sample_rate,
            steps=steps,
        )
        ledger = accounting.Ledger(records=[1], delta=delta, accountant=accountant)
    except accounting.AccountingError as error:
        option = f"--{error.argument.replace('_', '-')}" if error.argument else "--target-epsilon"
        raise InputError(f"{option}: {error}") from None
    ledger.book(0, [event])
    guarantee = ledger.guarantee("record", "server")
    for warning in ledger.warnings():
        typer.echo(f"Warning: {warning}", err=True)
    if as_json:
        asked = {"noise_multiplier": noise_multiplier, "sample_rate": sample_rate, "steps": steps}
        typer.echo(json.dumps(asdict(guarantee) | asked, indent=2, allow_nan=False))
    elif guarantee.epsilon is None:
        typer.echo(f"No guarantee. {guarantee.reason}")
    else:
        typer.echo(
            f"ε = {accounting.format_epsilon(guarantee.epsilon)} at δ = {delta:g}, for adding or "
            f"removing one record ({guarantee.accountant} accountant)\n"
            f"noise multiplier {noise_multiplier:g}, sample rate {sample_rate:g}, {steps:,} steps\n"
            f"No attacker's advantage (TPR − FPR) can exceed {guarantee.max_advantage:.4g}."
        )
