"""What a scenario's file cannot hold: the objects that were passed from Python."""

from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from fedpriv.scenario.shape import Key, dotted
from fedpriv.usercode.objects import names_object


def unrepeatable(scenario: BaseModel) -> list[str]:
    """A sentence on the objects that the scenario's file cannot hold, if it has any."""
    found = [f"{dotted(key)} ({text.partition(':')[2]})" for key, text in _objects(scenario, ())]
    if not found:
        return []
    subject = "sweep" if getattr(scenario, "sweep", None) else "run"
    return [
        f"This {subject} cannot be repeated from its folder alone. Passed from Python, and stored "
        f"only as a name and a digest: {', '.join(found)}. Keep the script or notebook."
    ]


def _objects(value: Any, key: Key) -> Iterator[tuple[Key, str]]:
    if isinstance(value, str) and names_object(value):
        yield key, value
    elif isinstance(value, BaseModel | dict | list):
        for name, each in enumerate(value) if isinstance(value, list) else dict(value).items():
            yield from _objects(each, (*key, name))
