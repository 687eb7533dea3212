"""docs/scenario.md's key tables come from the schema. Run this file to write them again."""

import json
import re
from pathlib import Path

from typer.testing import CliRunner

from fedpriv.cli import app
from fedpriv.scenario import Scenario, lengths, load_scenario, reading
from fedpriv.scenario.shape import dotted, sections

PAGE = Path(__file__).parents[2] / "docs" / "scenario.md"
MARK = "<!-- What follows comes from the schema: python tests/scenario/test_reference.py -->\n"
KINDS = {"string": "text", "integer": "integer", "number": "number", "boolean": "true or false"}
BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def kind(schema):
    if "anyOf" in schema:
        return " or ".join(kind(each) for each in schema["anyOf"] if each.get("type") != "null")
    if "const" in schema:
        return f"`{schema['const']}`"
    if "enum" in schema:
        return ", ".join(f"`{each}`" for each in schema["enum"])
    if "$ref" in schema:
        return "section"
    if schema.get("type") == "array":
        return f"list of {kind(schema['items'])}" if schema["items"] else "list"
    if schema.get("type") == "object":
        return "mapping"
    bounds = ", ".join(
        f"{sign} {schema[name]:,.10g}" for name, sign in BOUNDS.items() if name in schema
    )
    return f"{KINDS[schema['type']]} {bounds}".strip()


def reference():
    whole, lines = Scenario.model_json_schema(), []
    for key, section in sections(Scenario):
        schema = whole["$defs"].get(section.__name__, whole)
        title = f"`{dotted(key)}`" if key else "Top level"
        lines += ["", f"### {title}", "", schema["description"], ""]
        lines += ["| key | value | default | meaning |", "|---|---|---|---|"]
        for name, each in schema["properties"].items():
            default = each.get("default")
            shown = "" if default in (None, [], {}) else f"`{json.dumps(default).strip(chr(34))}`"
            shown = "required" if name in schema.get("required", ()) else shown
            meaning = " ".join(each.get("description", "See below.").split())
            lines.append(f"| `{name}` | {kind(each)} | {shown} | {meaning} |")
    return "\n".join(lines) + "\n"


def test_the_page_lists_the_schemas_keys():
    tables = PAGE.read_text(encoding="utf-8").partition(MARK)[2]
    assert tables == reference(), "run python tests/scenario/test_reference.py"


def test_the_page_states_the_limits_and_its_example_loads(tmp_path):
    text = PAGE.read_text(encoding="utf-8")
    limits = (reading.MAX_BYTES, reading.MAX_DEPTH, reading.MAX_ALIASES, reading.MAX_VALUES)
    limits += (lengths.MAX_ROUNDS, lengths.MAX_CLIENT_STEPS, lengths.MAX_TOTAL_STEPS)
    assert all(f"| {limit:,} |" in text for limit in limits)
    (tmp_path / "a.yaml").write_text(re.search(r"```yaml\n(.*?)```", text, re.S)[1], "utf-8")
    assert load_scenario(tmp_path / "a.yaml").privacy.dp_sgd


def test_the_schema_command_gives_editors_every_section():
    schema = json.loads(CliRunner().invoke(app, ["schema"]).stdout)
    assert schema["required"] == ["data", "model"] and schema["additionalProperties"] is False
    assert {each.__name__ for key, each in sections(Scenario) if key} == set(schema["$defs"])
    assert schema["$defs"]["DpSgdConfig"]["properties"]["clip_norm"]["description"]


if __name__ == "__main__":
    prose = PAGE.read_text(encoding="utf-8").partition(MARK)[0]
    PAGE.write_text(prose + MARK + reference(), encoding="utf-8")
