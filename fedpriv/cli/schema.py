"""`fedpriv schema`: the scenario's JSON Schema, for editors."""

import json

import typer


def command() -> None:
    """Print the JSON Schema of scenario files, for completion and checks in an editor."""
    from fedpriv.scenario import Scenario

    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    typer.echo(json.dumps(dialect | Scenario.model_json_schema(), indent=2))
