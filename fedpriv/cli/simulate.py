"""`fedpriv simulate`: train, attack and report."""

import gc
import importlib
import sys
from typing import TYPE_CHECKING, Annotated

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

if TYPE_CHECKING:
    from fedpriv.results import Results
    from fedpriv.scenario import Scenario


def command(
    source: ScenarioArgument,
    out: OutOption = None,
    overrides: SetOption = None,
    resume: ResumeOption = False,
    ray: RayOption = None,
    workers: WorkersOption = None,
    as_json: JsonOption = False,
    record: Annotated[
        bool,
        typer.Option("--record", help="Keep a recording for `fedpriv attack`. It holds the data."),
    ] = False,
) -> None:
    """Train the federation, run its attacks, and report proved beside measured."""
    try:
        with naming(source):
            from fedpriv.scenario import load_scenario

            scenario = load_scenario(source, overrides or ())
            if "torch" not in sys.modules:
                _start_up(scenario)
            from fedpriv.experiments.run_folder import default_folder
            from fedpriv.experiments.simulation import simulate

            out = out or default_folder(scenario.name, resume=resume)
            results = simulate(
                scenario,
                out=out,
                resume=resume,
                record=record,
                ray=ray,
                workers=workers,
                progress=True,
            )
    except (KeyboardInterrupt, ClusterError) as cause:
        again = resume_command("simulate", source, overrides, out, ray) + " --record" * record
        raise stopped(cause, again) from cause
    finish(results, as_json=as_json)


def _start_up(scenario: "Scenario") -> None:
    """Import what a run needs, and meanwhile read its data on another core."""
    gc.disable()  # what the imports make lives for ever, so the collector need never look at it
    try:
        from fedpriv.experiments.reading import read_ahead

        read_ahead(scenario)
        for module in ("experiments.simulation", "report.run.terminal", "report.run.html"):
            importlib.import_module(f"fedpriv.{module}")
    finally:
        gc.freeze()
        gc.enable()


def finish(results: "Results", *, as_json: bool) -> None:
    """Print the results, and exit with their status."""
    from rich.console import Console

    from fedpriv.report.run.terminal import print_results

    print_results(results, Console(stderr=as_json))
    typer.echo(f"Report: {results.folder / 'report.html'}", err=as_json)
    if (recording := results.folder / "recording").is_dir():
        typer.echo(f"Recording: {recording}. It holds private data.", err=as_json)
    if as_json:
        typer.echo(results.to_json(), nl=False)
    raise typer.Exit(0 if results.passed else 3)
