"""`fedpriv audit`: test the privacy of a Flower app as it is."""

from pathlib import Path
from typing import Annotated, Any

import typer

from fedpriv.cli.options import JsonOption, OutOption, WorkersOption

_CLAIM, _OWN = "The claim", "Hand-written DP"


def _option(flag: str, value: str, text: str, panel: str | None = None) -> Any:
    return typer.Option(flag, metavar=value, help=text, rich_help_panel=panel)


def command(
    app: Annotated[Path, typer.Argument(metavar="APP", help="The folder with its pyproject.toml.")],
    nodes: Annotated[
        int | None, _option("--nodes", "N", "How many nodes. By default as the app says, or 2.")
    ] = None,
    run_config: Annotated[
        list[str] | None, _option("--run-config", '"K=V …"', "Overrides, as for `flwr run`.")
    ] = None,
    claim: Annotated[
        float | None,
        _option("--claim", "E", "The whole run's ε. By default the app's own.", _CLAIM),
    ] = None,
    delta: Annotated[
        float | None, _option("--delta", "D", "By default the app's own, or 1e-5.", _CLAIM)
    ] = None,
    unit: Annotated[
        str | None,
        _option("--unit", "U", "record or participant. By default the mechanism's.", _CLAIM),
    ] = None,
    observer: Annotated[
        str | None,
        _option("--observer", "O", "By default the server, unless it adds the noise.", _CLAIM),
    ] = None,
    mechanism: Annotated[
        str | None, _option("--mechanism", "M", "dp_sgd, local_dp or central_dp.", _OWN)
    ] = None,
    clip_norm: Annotated[
        float | None, _option("--clip-norm", "C", "The L2 bound on one contribution.", _OWN)
    ] = None,
    noise_multiplier: Annotated[
        float | None, _option("--noise-multiplier", "Z", "The noise's deviation, over C.", _OWN)
    ] = None,
    sample_rate: Annotated[
        float | None, _option("--sample-rate", "Q", "For dp_sgd on Poisson samples.", _OWN)
    ] = None,
    data: Annotated[
        str | None,
        _option(
            "--data", "MODULE:FUNCTION", "What returns a node's records, if no DataLoader does."
        ),
    ] = None,
    attacks: Annotated[bool, typer.Option(help="Attack the app's traffic.")] = True,
    seed: Annotated[int, _option("--seed", "N", "Stands in for the system's entropy.")] = 0,
    timeout: Annotated[
        float, _option("--timeout", "SECONDS", "How long the app may make no progress.")
    ] = 90.0,
    out: OutOption = None,
    workers: WorkersOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run a Flower app unchanged, and test whether it has the ε that it claims.

    This runs the app's code. The exit status is 3 unless the claim is upheld.
    """
    from rich.console import Console

    from fedpriv.apps.project import read_project

    overrides = " ".join(run_config or ())
    read_project(app, nodes=nodes, run_config=overrides)  # Refuses bad input before PyTorch loads.
    from fedpriv.apps.auditing import audit
    from fedpriv.report.audit.terminal import print_audit

    results = audit(
        app,
        nodes=nodes,
        run_config=overrides,
        out=out,
        attacks=attacks,
        workers=workers,
        progress=True,
        claim=claim,
        delta=delta,
        unit=unit,
        observer=observer,
        data=data,
        mechanism=mechanism,
        clip_norm=clip_norm,
        noise_multiplier=noise_multiplier,
        sample_rate=sample_rate,
        seed=seed,
        timeout=timeout,
    )
    print_audit(results, Console(stderr=as_json))
    typer.echo(f"Report: {results.folder / 'report.html'}", err=as_json)
    if as_json:
        typer.echo(results.to_json(), nl=False)
    raise typer.Exit(0 if results.passed else 3)
