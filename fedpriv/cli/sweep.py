"""`fedpriv sweep`: every run of a scenario's sweep, compared."""

import typer

from fedpriv.cli.options import (
    JsonOption,
    OutOption,
    RayOption,
    ResumeOption,
    ScenarioArgument,
    SetOption,
    WorkersOption,
    naming,
)
from fedpriv.cli.resuming import resume_command, stopped
from fedpriv.federation.transport.waits import ClusterError


def command(
    source: ScenarioArgument,
    out: OutOption = None,
    overrides: SetOption = None,
    resume: ResumeOption = False,
    ray: RayOption = None,
    workers: WorkersOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run every variant, grid point and seed of the scenario's sweep, and recommend one."""
    try:
        with naming(source):
            from fedpriv.experiments.sweep.expansion import expand
            from fedpriv.scenario import load_scenario

            scenario = load_scenario(source, overrides or ())
            expand(scenario)  # refuses a bad sweep before PyTorch is imported
            from fedpriv.experiments.sweep.running import default_folder, sweep

            out = out or default_folder(scenario, resume=resume)
            results = sweep(
                scenario, out=out, resume=resume, ray=ray, workers=workers, progress=True
            )
    except (KeyboardInterrupt, ClusterError) as cause:
        raise stopped(cause, resume_command("sweep", source, overrides, out, ray)) from cause
    from rich.console import Console

    from fedpriv.report.sweep.terminal import print_sweep

    print_sweep(results, Console(stderr=as_json))
    if as_json:
        typer.echo(results.to_json(), nl=False)
    entries = [run.entry for run in results.runs if run.results]
    for name, error in {e.baseline: e.baseline_error for e in entries if e.baseline_error}.items():
        typer.echo(f"Warning: {name}, a run without privacy, failed: {error}", err=True)
    for entry in results.failed:
        typer.echo(f"Error: the run {entry.folder} failed: {entry.error}", err=True)
    raise typer.Exit(1 if results.failed else 0 if results.meets_requirement else 3)
