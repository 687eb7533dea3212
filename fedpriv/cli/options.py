"""The arguments and messages that several commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from fedpriv.apps.project import refuse_app
from fedpriv.errors import InputError

ScenarioArgument = Annotated[
    str, typer.Argument(metavar="SCENARIO", help="A scenario file, or a bundled scenario's name.")
]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a dotted key with a YAML value."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else.")]
OutOption = Annotated[
    Path | None,
    typer.Option("--out", metavar="DIR", help="The output folder. By default a new one in runs/."),
]
ResumeOption = Annotated[
    bool, typer.Option("--resume", help="Continue in the output folder, from its checkpoint.")
]
RayOption = Annotated[
    str | None,
    typer.Option(
        "--ray",
        metavar="[ADDRESS]",
        help="Train on the Ray cluster at HOST:PORT or, with no address, on a private local Ray.",
    ),
]
WorkersOption = Annotated[
    int | None,
    typer.Option("--workers", metavar="N", min=1, help="The most workers. Results do not change."),
]


@contextmanager
def naming(source: str) -> Iterator[None]:
    """Put the scenario's file name before any complaint about it."""
    refuse_app(source)
    try:
        yield
    except InputError as error:
        if str(error).startswith((source, "--")):
            raise
        raise InputError(f"{source}: {error}") from error
