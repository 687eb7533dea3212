"""Dataclasses of arrays as JSON and safetensors. Reading builds only the given classes."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from fedpriv.errors import InputError

Classes = Mapping[str, type]
_CONTAINERS = {each.__name__: each for each in (list, tuple, frozenset)}
_LEVELS = np.float32(255)
_BLOCK = 1 << 20


class UnstorableError(TypeError):
    """The value holds something that has no stored form."""


def save_value(path: Path, value: Any, classes: Classes) -> Any:
    """Write the value's arrays, and return its description, which is fit for JSON."""
    arrays: dict[str, np.ndarray] = {}
    description = describe(value, classes, arrays)
    with path.open("wb") as file:
        file.write(safetensors.numpy.save(arrays))
    return description


def describe(value: Any, classes: Classes, arrays: dict[str, np.ndarray]) -> Any:
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, np.str_):
        return str(value)
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        key, pixels = str(len(arrays)), _as_pixels(np.asarray(value))
        arrays[key] = np.asarray(value, order="C") if pixels is None else pixels
        kind = "scalar" if isinstance(value, np.generic) else "array"
        return [kind if pixels is None else "pixels", key]
    if type(value) in _CONTAINERS.values():
        return [type(value).__name__, [describe(each, classes, arrays) for each in value]]
    if isinstance(value, Mapping):
        return ["dict", [describe(list(pair), classes, arrays) for pair in value.items()]]
    name = next((name for name, kind in classes.items() if type(value) is kind), None)
    if name is None or not is_dataclass(value):
        raise UnstorableError(f"a {type(value).__name__} has no stored form")
    given = (each.name for each in fields(value) if each.init)
    return [name, {key: describe(getattr(value, key), classes, arrays) for key in given}]


def load_value(path: Path, description: Any, classes: Classes) -> Any:
    """A field that the description lacks takes its default."""
    arrays = safetensors.numpy.load_file(path)

    def build(part: Any) -> Any:
        if not isinstance(part, list):
            return part
        kind, content = part
        if kind == "pixels":
            return np.divide(arrays[content], _LEVELS, dtype=np.float32)
        if kind in ("array", "scalar"):
            return arrays[content] if kind == "array" else arrays[content][()]
        if kind == "dict":
            return dict(map(build, content))
        if kind in _CONTAINERS:
            return _CONTAINERS[kind](map(build, content))
        return classes[kind](**{name: build(each) for name, each in content.items()})

    try:
        return build(description)
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} holds something that this release cannot read ({error}). Upgrade fedpriv."
        ) from None


def _as_pixels(array: np.ndarray) -> np.ndarray | None:
    """Images as the bytes that they were read from, if those give the same values back."""
    if array.dtype != np.float32 or array.ndim != 4:
        return None
    flat = array.reshape(-1)
    pixels = np.empty(len(flat), dtype=np.uint8)
    for start in range(0, len(flat), _BLOCK):
        part = slice(start, start + _BLOCK)
        pixels[part] = np.rint(flat[part].clip(0, 1) * _LEVELS)
        if not np.array_equal(np.divide(pixels[part], _LEVELS, dtype=np.float32), flat[part]):
            return None
    return pixels.reshape(array.shape)
