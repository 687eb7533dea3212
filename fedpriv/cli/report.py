"""`fedpriv report`: rebuild a report from saved results."""

from pathlib import Path
from typing import Annotated

import typer

from fedpriv.errors import InputError


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run's or a sweep's folder.")],
    shareable: Annotated[
        bool,
        typer.Option("--shareable", help="Write report-shareable.html, with aggregates only."),
    ] = False,
) -> None:
    """Rebuild the report of a run, a sweep or an audit from its saved results."""
    from fedpriv.report.audit.results import FILE
    from fedpriv.report.sweep.results import INDEX, load_sweep

    try:
        if (folder / FILE).exists():
            from fedpriv.report.audit.html import write_audit_report

            path = write_audit_report(folder, shareable=shareable)
        elif not (folder / INDEX).exists():
            from fedpriv.report.run.html import write_report

            path = write_report(folder, shareable=shareable)
        elif shareable:
            from fedpriv.report.sweep.html import write_sweep_report

            path = write_sweep_report(load_sweep(folder), shareable=True)
        else:
            from fedpriv.report.sweep.files import write_sweep_files

            path = write_sweep_files(load_sweep(folder))
    except OSError as error:
        raise InputError(
            f"{folder}: {error.strerror}. Name a folder that you can write to, or copy it."
        ) from None
    typer.echo(path)
