"""A Flower message's content as plain named values."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from flwr.app import Array, Message, MessageType

Fields = dict[str, Any]
"""By `record/key`: an array, a number, a text or a list."""

_COUNTS = ("num-examples", "num_examples")


def fields_of(message: Message) -> Fields:
    if message.has_error():
        return {"error": message.error.reason}
    return {
        f"{name}/{key}": _decoded(value) if isinstance(value, Array) else value
        for name, record in message.content.items()
        for key, value in record.items()
    }


def float_arrays(fields: Mapping[str, Any]) -> dict[str, np.ndarray]:
    return {
        name: value
        for name, value in fields.items()
        if isinstance(value, np.ndarray) and value.dtype.kind == "f"
    }


def set_fields(message: Message, fields: Mapping[str, Any]) -> None:
    """Change these values in the message's own records."""
    for name, record in message.content.items():
        for key in list(record):
            if (value := fields.get(f"{name}/{key}")) is not None:
                record[key] = Array(value) if isinstance(value, np.ndarray) else value  # type: ignore[assignment]


def is_training(message: Message) -> bool:
    return message.metadata.message_type.partition(".")[0] == MessageType.TRAIN


def is_record_count(name: str) -> bool:
    return name.endswith(_COUNTS)


def record_count(fields: Mapping[str, Any]) -> float | None:
    """The weight that a reply asks for in a mean."""
    counts = (value for name, value in fields.items() if is_record_count(name))
    return next((float(each) for each in counts if isinstance(each, int | float)), None)


def differing(first: Mapping[str, Any], second: Mapping[str, Any]) -> list[str]:
    """The names of the values that are not exactly the same."""
    return [name for name in {**first, **second} if not _same(first.get(name), second.get(name))]


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return first.shape == second.shape and first.tobytes() == second.tobytes()
    return repr(first) == repr(second)


def _decoded(array: Array) -> np.ndarray | bytes:
    try:
        return array.numpy()
    except (TypeError, ValueError, EOFError):
        return array.data
