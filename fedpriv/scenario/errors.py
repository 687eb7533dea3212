"""Turn a failed validation into one message: the key, the cause and the remedy."""

import difflib
import re
import reprlib
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ValidationError

from fedpriv.errors import InputError, suggestion
from fedpriv.scenario.schema import AttackConfig
from fedpriv.scenario.shape import Key, alternatives, child, dotted, section_of, sections

Detail = Mapping[str, Any]

_TYPES = {
    "int_type": "a whole number",
    "int_parsing": "a whole number",
    "int_from_float": "a whole number",
    "float_type": "a number",
    "float_parsing": "a number",
    "string_type": "text",
    "bool_type": "true or false",
    "bool_parsing": "true or false",
    "list_type": "a list, as in [a, b]",
    "dict_type": "a mapping, as in {key: value}",
    "model_type": "a mapping, as in {key: value}",
}
_RANGES = {
    "greater_than": "above {gt:g}",
    "greater_than_equal": "of at least {ge:,.10g}",
    "less_than": "below {lt:g}",
    "less_than_equal": "of at most {le:,.10g}",
}
_FORMS = {
    "factory": "Write it as file.py:name. Or use module:name or, from Python, the object itself.",
    "id": "Use at most 80 letters, digits, dots, dashes and underscores.",
    "device": "Use auto, cpu, cuda or cuda:N.",
}
_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 60


class Mistake(InputError):
    """Bad input whose place in the document is known."""

    def __init__(self, text: str, key: Key = (), line: int | None = None) -> None:
        super().__init__(f"{dotted(key)[:200]}: {text}" if key else text)
        self.key = key
        self.line = line


def shown(value: object) -> str:
    """A user's value, short enough for a message."""
    return _SHORT.repr(value)


def describe(error: ValidationError, model: type[BaseModel], prefix: str) -> str:
    """The message for an error in validating `model`, which stands at the key `prefix`."""
    return str(explain(error, model, tuple(prefix.split(".")) if prefix else ()))


def explain(error: ValidationError, model: type[BaseModel], prefix: Key = ()) -> Mistake:
    """The mistake to report first. A misspelt key comes before the missing one that it causes."""
    placed = [(*_place(model, detail["loc"]), detail) for detail in error.errors()]
    key, parent, first = next((p for p in placed if p[2]["type"] == "extra_forbidden"), placed[0])
    if first["type"] in _TYPES:
        # Each member of a union reports; the one that got past the type check says most.
        related = [each for each in placed if each[0][: len(key)] == key]
        telling = [each for each in related if each[2]["type"] not in _TYPES or each[0] != key]
        key, parent, first = telling[0] if telling else (key, parent, first)
    if first["type"] == "extra_forbidden":
        text = "unknown key. " + _nearest_key(str(key[-1]), parent, model, prefix)
    elif first["type"] in _TYPES:
        kinds = [_TYPES.get(detail["type"]) for place, _, detail in placed if place == key]
        text = _wrong_type(first["input"], [kind for kind in dict.fromkeys(kinds) if kind])
    else:
        text = _wrong_value(first, key, parent)
    return Mistake(text, (*prefix, *key))


def _place(model: type[BaseModel], location: Key) -> tuple[Key, Any]:
    """The key without pydantic's names for union members, and the type that holds it."""
    key: list[str | int] = []
    parent: Any = model
    annotation: Any = model
    tagged = False
    for part in location:
        if part == "[key]":
            continue
        if len(alternatives(annotation)) > 1 and not tagged:
            tagged = True
            continue
        key.append(part)
        parent, annotation, tagged = annotation, child(annotation, part), False
    return tuple(key), parent


def _nearest_key(name: str, parent: Any, model: type[BaseModel], prefix: Key) -> str:
    section = section_of(parent)
    valid = list(section.model_fields) if section else []
    if prefix[:1] == ("attacks",):
        valid += AttackConfig.model_fields
    word = name.lower().replace("-", "_")[:100]
    homes = [dotted((*key, word)) for key, each in sections(model) if word in each.model_fields]
    if ":" in name or "=" in name:
        return "Write `key: value`, with a space after the colon."
    if "." in name:
        return "In a file, nest the keys. Dotted keys are for --set and sweeps."
    if homes and not difflib.get_close_matches(word, valid, cutoff=0.85):
        return f"Did you mean {' or '.join(homes)}? Check the indentation."
    longer = [each for each in valid if word in each.split("_")]
    if len(longer) == 1 and not difflib.get_close_matches(word, valid):
        return f"Did you mean {longer[0]!r}?"
    return suggestion(word, valid) if valid else "Remove it."


def _wrong_type(value: object, kinds: list[str]) -> str:
    text = f"{shown(value)} is the wrong kind of value. Use {' or '.join(kinds)}"
    if isinstance(value, float) and abs(value) >= 2**63 and "a whole number" in kinds:
        return f"{shown(value)} is past the limit of 64 bits for a whole number. Use a smaller one."
    if isinstance(value, str) and "number" in text and re.fullmatch(r"[-+\d.,e% ]+", value):
        text += ", with no quotes or unit, and a point for decimals"
    return f"{text}."


def _wrong_value(detail: Detail, key: Key, parent: Any) -> str:
    kind, value, context = detail["type"], detail["input"], detail.get("ctx", {})
    if kind == "missing":
        section = section_of(child(parent, key[-1]))
        example = f", with keys from: {', '.join(section.model_fields)}" if section else ""
        return f"this key is missing. Add it{example}."
    if kind in _RANGES:
        return f"{shown(value)} is out of range. Use a value {_RANGES[kind].format(**context)}."
    if kind == "too_long":
        return f"this has more than the limit of {context['max_length']:,} items. Use fewer."
    if kind == "finite_number":
        return f"{shown(value)} is not a finite number. Use one that is."
    if kind == "literal_error":
        choices = [choice.strip("'") for choice in re.split(r", | or ", context["expected"])]
        return f"{shown(value)} is not a choice here. {suggestion(str(value)[:100], choices)}"
    if kind == "string_pattern_mismatch" and key and key[-1] in _FORMS:
        return f"{shown(value)} has the wrong form. {_FORMS[str(key[-1])]}"
    if kind in ("value_error", "assertion_error"):
        return f"{str(context['error']).rstrip('.')}."
    return f"{shown(value)} is not valid. {detail['msg'].rstrip('.')}."
