"""`fedpriv list`: what a scenario can name."""

import json

import typer

from fedpriv.cli.options import JsonOption


def command(as_json: JsonOption = False) -> None:
    """List the scenarios, data sets, models, strategies and attacks, plugins included."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from fedpriv.experiments.catalogue import catalogue, pretrained_note

    sections = catalogue()
    if as_json:
        typer.echo(json.dumps(sections, indent=2))
        return
    table = Table(box=None, show_header=False, pad_edge=False)
    table.add_column(no_wrap=True)
    for title, entries in sections.items():
        if table.row_count:
            table.add_row()
        table.add_row(Text(title.capitalize(), "bold"))
        for name, description in entries.items():
            table.add_row(Text(f"  {name}", "cyan"), Text(description))
    Console().print(table)
    typer.echo(f"\n{pretrained_note()}")
