"""From a file, a bundled name or a mapping to a checked Scenario, and back to YAML."""

import os
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from fedpriv.errors import InputError, suggestion
from fedpriv.scenario.blanks import Blanks
from fedpriv.scenario.errors import Mistake, explain
from fedpriv.scenario.objects import with_objects
from fedpriv.scenario.overrides import Editor, Overrides, read_overrides
from fedpriv.scenario.paths import with_absolute_paths
from fedpriv.scenario.reading import MAX_BYTES, Document, decode, parse, scalar
from fedpriv.scenario.schema import Scenario
from fedpriv.scenario.unrepeatable import unrepeatable
from fedpriv.scenario.values import as_meant, flattened, plain
from fedpriv.usercode.objects import PythonObject

Source = str | Path | Mapping[str, Any] | Scenario


def bundled_scenarios() -> dict[str, Path]:
    """The scenarios that come with fedpriv, by name."""
    package = Path(__file__).resolve().parents[1]
    in_wheel = package / "_scenarios"
    folder = in_wheel if in_wheel.is_dir() else package.parent / "scenarios"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def load_scenario(source: Source, overrides: Overrides = ()) -> Scenario:
    """Read, override and check a scenario. Its paths and factories come back absolute.

    `overrides` are `KEY=VALUE` texts, or a mapping from dotted key to value. The InputError
    for a file starts with `source` as it was given.
    """
    path = _find(source) if isinstance(source, str | Path) else None
    document, editor = Document(source, {}), Editor({})
    overriding = False
    try:
        if path:
            document = parse(decode(_read(path)))
        content = plain(document.value)
        if not isinstance(content, dict):
            raise Mistake(
                "this is not a scenario, which is a mapping with at least `data` and `model`. "
                "`fedpriv init DATA` writes one for your data."
            )
        editor = Editor(content)
        overriding = True
        changes = read_overrides(overrides)
        for key, value in changes:
            editor.apply(key, value)
        overriding = False
        if path and content.get("name") is None:
            content["name"] = os.fsencode(path.stem).decode(errors="replace")
        folder = path.parent.resolve() if path else Path.cwd()
        content = as_meant(with_objects(content, Scenario), Scenario)
        scenario = _validate(with_absolute_paths(content, folder, editor.gave))
        blanks = source._blanks if isinstance(source, Scenario) else Blanks.among(document.blanks)
        scenario._blanks = blanks.without(flattened(dict(changes)))
        return scenario
    except Mistake as mistake:
        if not path:
            raise InputError(str(mistake)) from None
        line = mistake.line or document.line_of(mistake.key)
        place = f", line {line}" if line else ""
        if overriding or editor.gave(mistake.key):
            place = " as overridden"
        raise InputError(f"{source}{place}: {mistake}") from None


def dump_scenario(scenario: Scenario) -> str:
    """YAML with every default written out, which loads to an equal scenario.

    Of an object that was passed from Python it holds a name and a digest, and a comment says so.
    """
    text = yaml.dump(plain(scenario), Dumper=_Dumper, sort_keys=False, allow_unicode=True)
    # The reader takes a bare no-break space for a space, so one that is meant is escaped.
    text = text.replace("\xa0", "\\_")
    note = "".join(c if c.isprintable() else " " for c in "".join(unrepeatable(scenario)))
    return "".join(f"# {line}\n" for line in textwrap.wrap(note, 98)) + text


def _find(source: str | Path) -> Path:
    path, bundled = Path(source), bundled_scenarios()
    exists = os.path.exists(path)  # noqa: PTH110 - Path's own raises on an overlong name
    if exists and not path.is_dir():
        return path
    # A bundled scenario also answers to the path that it has in a checkout.
    name = path.stem if path.suffix == ".yaml" and str(path.parent) == "scenarios" else str(source)
    if name in bundled:
        return bundled[name]
    if exists:
        raise InputError(
            f"{source}: this is a folder. Name a scenario file, as in {path / 'scenario.yaml'}."
        )
    nearby = [str(each) for each in path.parent.glob("*.y*ml")] if len(str(path)) < 255 else []
    remedy = suggestion(str(source), [*bundled, *nearby[:20]])
    raise InputError(f"{source}: no such file or bundled scenario. {remedy}")


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise Mistake(f"cannot be read ({error.strerror}). Check its permissions.") from None


def _validate(content: dict[str, Any]) -> Scenario:
    try:
        return Scenario.model_validate(content)
    except ValidationError as error:
        raise explain(error, Scenario) from None


class _Dumper(yaml.SafeDumper):
    """Quotes whatever text the reader would take for something else."""

    def represent_text(self, text: str) -> yaml.Node:
        as_it_is = scalar(text) == text and text.isprintable()
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if as_it_is else '"')

    def represent_items(self, items: list[Any]) -> yaml.Node:
        flat = not any(isinstance(item, dict | list) for item in items)
        return self.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=flat)


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(PythonObject, lambda dumper, text: dumper.represent_text(str(text)))
_Dumper.add_representer(list, _Dumper.represent_items)
