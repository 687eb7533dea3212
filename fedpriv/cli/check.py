"""`fedpriv check`: the threat model and the planned guarantees, without training."""

from pathlib import Path
from typing import Annotated

import typer

from fedpriv.cli.options import JsonOption, ScenarioArgument, SetOption, naming


def command(
    source: ScenarioArgument,
    overrides: SetOption = None,
    out: Annotated[
        Path,
        typer.Option("--out", metavar="DIR", help="The folder whose disk the run has to fit on."),
    ] = Path("runs"),
    as_json: JsonOption = False,
) -> None:
    """Validate a scenario and its data, and print the guarantees that it would give."""
    from rich.console import Console

    from fedpriv.scenario import load_scenario

    with naming(source):
        scenario = load_scenario(source, overrides or ())
        from fedpriv.experiments.disk import require_room
        from fedpriv.experiments.from_scenario import prepare

        prepared = prepare(scenario)
        require_room(prepared.experiment, prepared.attacks, out, prepared.scope)
        checked = prepared.checked()
    if as_json:
        for warning in checked.warnings:
            typer.echo(f"Warning: {warning}", err=True)
        typer.echo(checked.to_json(), nl=False)
    else:
        from fedpriv.report.run.terminal import print_plan

        print_plan(checked, Console())
    raise typer.Exit(0 if all(limit.passed for limit in checked.limits) else 3)
