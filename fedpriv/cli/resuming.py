"""End a run that can be continued with the command that continues it."""

import shlex
import signal
from pathlib import Path

import typer

from fedpriv.errors import RunError


def resume_command(
    name: str, source: str, overrides: list[str] | None, out: Path | None, ray: str | None
) -> str:
    words = ["fedpriv", name, source]
    for option, values in (("--set", overrides or []), ("--ray", [ray]), ("--out", [out])):
        words += [word for value in values if value for word in (option, str(value))]
    return shlex.join([*words, "--resume"])


def stopped(cause: KeyboardInterrupt | RunError, command: str) -> Exception:
    """What to raise after Ctrl-C, or after a failure that left the run's folder whole."""
    advice = f"Continue with:\n  {command}"
    if isinstance(cause, RunError):
        return RunError(f"{cause} {advice}")
    typer.echo(f"\nInterrupted. {advice}", err=True)
    return typer.Exit(128 + signal.SIGINT)
