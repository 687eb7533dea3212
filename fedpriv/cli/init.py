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
            help="A table, JSON Lines, .npz file, folder, file.py:function or named data set. "
            "Several, or a folder of tables, make one client each.",
        ),
    ],
    label: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN",
            help="The column to predict, or a condition such as 'num > 0'. Repeat it for several "
            "labels. For survival, the time.",
        ),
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
    task: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="classification, regression, multilabel, survival or language_model. "
            "By default from the label.",
        ),
    ] = None,
    event: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="For survival: whether the event was seen."),
    ] = None,
    sweep: Annotated[
        bool,
        typer.Option("--sweep", help="Write a sweep of defences, which ends in a recommendation."),
    ] = False,
    text: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="The free text to train on. By default it is found."),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="For text: a Hugging Face model or folder. By default distilgpt2."
        ),
    ] = None,
) -> None:
    """Write a commented scenario for your data, with DP-SGD and attacks."""
    from fedpriv.apps.project import refuse_app

    for source in data:
        refuse_app(Path(source))
    from fedpriv.experiments.starter import default_name, draft_starter

    path = out or Path(f"{default_name(data)}{'-sweep' if sweep else ''}.yaml")
    if os.path.lexists(path):
        raise InputError(f"{path} exists, and is never overwritten. Name another file with --out.")
    roles = _outcome_keys(label or [], task, event) | {"owner": owner, "person": person}
    roles["text"] = text
    settings = [
        f"data.{key}={json.dumps(name, ensure_ascii=False)}" for key, name in roles.items() if name
    ]
    for override in overrides or ():
        if override.startswith("model.pretrained="):
            model = override.partition("=")[2]
        else:
            settings.append(override)
    starter = draft_starter(data, settings, path.parent, sweep=sweep, model=model)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(starter.text)
    except OSError as error:
        raise InputError(f"--out: cannot write {path} ({error.strerror}). Name another.") from None
    for proposal in starter.proposals:
        typer.echo(proposal, err=True)
    typer.echo(f"Read {starter.summary}")
    for warning in starter.warnings:
        typer.echo(f"Warning: {warning}", err=True)
    quoted, run = shlex.quote(str(path)), "sweep" if sweep else "simulate"
    check = " Check the guesses in it." if starter.guesses else ""
    typer.echo(f"Wrote {path}.{check} Next:\n  fedpriv check {quoted}\n  fedpriv {run} {quoted}")


def _outcome_keys(
    labels: list[str], task: str | None, event: str | None
) -> dict[str, str | list[str] | None]:
    """Several labels imply `multilabel`, and an event `survival`."""
    if labels[1:] and (event or task in ("classification", "regression", "survival")):
        raise InputError(
            f"--label is given {len(labels)} times, but {task or 'survival'} predicts one column. "
            "Give one, or use --task multilabel with no --event."
        )
    if event and task in ("classification", "regression", "multilabel"):
        raise InputError(f"--event is for survival, but --task is {task}. Remove one of them.")
    task = task or ("multilabel" if labels[1:] else "survival" if event else None)
    is_list = bool(labels[1:]) or task == "multilabel"
    return {"task": task, "label": labels if is_list else next(iter(labels), None), "event": event}
