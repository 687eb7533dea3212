"""The `fedpriv` command. Each subcommand is a module that parses, calls and prints."""

import gc
import importlib
import os
import re
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import fedpriv
from fedpriv.errors import InputError, RunError

_MODULES = {
    "simulate": "simulate",
    "attack": "attack",
    "check": "check",
    "audit": "audit",
    "epsilon": "epsilon",
    "calibrate": "calibrate",
    "sweep": "sweep",
    "report": "report",
    "init": "init",
    "schema": "schema",
    "list": "listing",
}
_ADDRESS = re.compile(r"auto|local|\S+:\d+")


class _Commands(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Typer has no option whose value is optional, so a bare `--ray` is given one here."""
        following = [*args[1:], ""]
        filled = [
            "--ray=local" if arg == "--ray" and not _ADDRESS.fullmatch(after) else arg
            for arg, after in zip(args, following, strict=False)
        ]
        return super().parse_args(ctx, filled)

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except (InputError, RunError) as error:
            if os.environ.get("FEDPRIV_TRACEBACK"):
                raise
            typer.echo(f"Error: {error}", err=True)
            raise typer.Exit(error.exit_status) from None


app = typer.Typer(
    cls=_Commands, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)
for _name, _module in _MODULES.items():
    app.command(_name)(importlib.import_module(f"fedpriv.cli.{_module}").command)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"fedpriv {fedpriv.__version__}")
        raise typer.Exit


@app.callback()
def _introduce(
    version: Annotated[
        bool,
        typer.Option("--version", help="Print the version.", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    """Simulate federated learning, and put the proved guarantee beside the measured leak.

    Exit status: 0 done; 1 the run failed; 2 bad input; 3 a limit was exceeded or a claim refuted.
    """


def main() -> None:
    # Work is spread over processes of one thread each, so thread pools would only cost time.
    for library in ("OMP", "OPENBLAS", "MKL"):
        os.environ.setdefault(f"{library}_NUM_THREADS", "1")
    # Importing PyTorch makes a million objects that live for ever; collecting them less often,
    # and not at all on the way out, saves a fifth of a short run.
    gc.set_threshold(100_000, 20, 100)
    try:
        app()
    finally:
        gc.freeze()
