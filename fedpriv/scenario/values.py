"""Bring a document's values into the form that the schema checks."""

import math
import numbers
import os
import re
from collections.abc import Mapping
from itertools import count
from typing import Any

from pydantic import BaseModel

from fedpriv.scenario.errors import Mistake, shown
from fedpriv.scenario.reading import MAX_DEPTH, MAX_VALUES
from fedpriv.scenario.shape import Key, alternatives, child, is_open, section_of
from fedpriv.usercode.fingerprints import is_frame
from fedpriv.usercode.objects import PythonObject, capture, is_object

_SWITCHES = {"yes": True, "on": True, "no": False, "off": False}
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


def plain(document: Any) -> Any:
    """A copy made of JSON's types alone, whether it came from a file or from Python.

    A model, a function, a DataFrame or the like becomes the text that stands for it.
    """
    seen = count(1)

    def convert(value: Any, key: Key) -> Any:
        if len(key) > MAX_DEPTH or next(seen) > MAX_VALUES:
            limits = f"{MAX_DEPTH} levels and {MAX_VALUES:,} values"
            raise Mistake(f"past the limit of {limits}. Shorten it.", key)
        if callable(value) or is_frame(value):
            return _object(value, key)
        if isinstance(value, BaseModel):
            value = {name: each for name, each in value if each is not None}
        elif hasattr(value, "tolist"):
            value = value.tolist()
        if isinstance(value, Mapping):
            named = {_scalar(str(name), key): each for name, each in value.items()}
            return {name: convert(each, (*key, name)) for name, each in named.items()}
        if isinstance(value, list | tuple | range):
            return [convert(each, (*key, index)) for index, each in enumerate(value)]
        return _scalar(value, key)

    return convert(document, ())


def _object(value: Any, key: Key) -> PythonObject:
    try:
        return capture(value)
    except ValueError as error:
        raise Mistake(f"{error}.", key) from error.__cause__


def _scalar(value: Any, key: Key) -> Any:
    if isinstance(value, PythonObject):
        return value
    if isinstance(value, str | os.PathLike):
        text = str(os.fspath(value))
        if _UNSTORABLE.search(text):
            raise Mistake(f"{shown(text)} holds a character that is not text. Remove it.", key)
        return text
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, numbers.Integral):
        if not -(2**63) <= int(value) < 2**64:
            raise Mistake("this whole number needs more than 64 bits. Use a smaller one.", key)
        return int(value)
    if not isinstance(value, numbers.Real):
        if is_object(value):
            return _object(value, key)
        raise Mistake(f"{shown(value)} cannot be written in YAML. Use text or a number.", key)
    if not math.isfinite(value):
        raise Mistake(f"{value} is not a finite number. Use one that is, or remove the key.", key)
    return float(value)


def as_meant(value: Any, annotation: Any) -> Any:
    """Read a value by the type of its key: `yes` as true, `1e3` as 1000, `2024` as a name.

    A section's key with no value takes its default.
    """
    if isinstance(value, dict):
        section = section_of(annotation)
        if section is not None:
            value = {
                name: each
                for name, each in value.items()
                if each is not None or not (is_open(section) or name in section.model_fields)
            }
        return {name: as_meant(each, child(annotation, name)) for name, each in value.items()}
    if isinstance(value, list):
        item = child(annotation, 0)
        return [as_meant(each, item) for each in value]
    if value is None:
        # A variant with nothing under its name is the scenario as it stands.
        return {} if annotation == dict[str, Any] else None
    allowed = alternatives(annotation)
    if isinstance(value, str) and allowed == [bool]:
        return _SWITCHES.get(value.lower(), value)
    if isinstance(value, float) and int in allowed and value.is_integer() and abs(value) < 2**63:
        return int(value)
    is_text = str in allowed and not {int, float}.intersection(allowed)
    return str(value) if type(value) is int and is_text else value


def flattened(document: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested mappings as dotted keys. Lists stay whole."""
    flat = {}
    for name, value in document.items():
        inner = flattened(value, f"{prefix}{name}.") if isinstance(value, dict) else None
        flat.update({prefix + name: value} if inner is None else inner)
    return flat
