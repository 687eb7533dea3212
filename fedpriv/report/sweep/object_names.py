"""Readable names for the objects from Python that a sweep's grid holds."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from fedpriv.usercode.objects import OBJECT

_TEXT = re.compile(rf"{OBJECT}:\w+")


def object_names(points: Iterable[Mapping[str, Any]]) -> dict[str, str]:
    """By an object's text: its name, with a number in the grid's order where several share it."""
    alike: dict[str, list[str]] = {}
    for text in dict.fromkeys(_TEXT.findall(json.dumps(list(points)))):
        alike.setdefault(text.partition(":")[2], []).append(text)
    return {
        text: f"{name} {number}" if len(texts) > 1 else name
        for name, texts in alike.items()
        for number, text in enumerate(texts, 1)
    }


def with_names(text: str, names: Mapping[str, str]) -> str:
    return _TEXT.sub(lambda found: names.get(found[0], found[0]), text)
