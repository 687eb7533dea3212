"""`fedpriv init`: write a first scenario for the user's data."""

import json
import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from fedpriv.cli.options import SetOption
from fedpriv.errors import InputError


def command(
    data: Annotated[
        list[str],
        typer.Argument(
            metavar="DATA...",
            help="A table, .npz file, folder, file.py:function or named data set. "
            "Several, or a folder of tables, make one client each.",
        ),
    ],
    label: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column to predict.")
    ] = None,
    owner: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Who holds each record.")
    ] = None,
    person: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Whom each record is about.")
    ] = None,
    overrides: SetOption = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The file to write. By default named after the data."),
    ] = None,
) -> None:
    """Write a commented scenario for your data, with DP-SGD and the standard attacks."""
    from fedpriv.experiments.starter import default_name, draft_starter

    path = out or Path(f"{default_name(data)}.yaml")
    if os.path.lexists(path):
        raise InputError(f"{path} exists, and is never overwritten. Name another file with --out.")
    roles = {"label": label, "owner": owner, "person": person}
    settings = [
        f"data.{key}={json.dumps(name, ensure_ascii=False)}" for key, name in roles.items() if name
    ]
    starter = draft_starter(data, [*settings, *(overrides or [])], path.parent)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(starter.text)
    except OSError as error:
        raise InputError(f"--out: cannot write {path} ({error.strerror}). Name another.") from None
    for guess in starter.guesses:
        typer.echo(f"Guessed {guess}", err=True)
    typer.echo(f"Read {starter.summary}")
    for warning in starter.warnings:
        typer.echo(f"Warning: {warning}", err=True)
    quoted = shlex.quote(str(path))
    typer.echo(f"Wrote {path}. Next:\n  fedpriv check {quoted}\n  fedpriv simulate {quoted}")
