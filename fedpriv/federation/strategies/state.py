"""Save and restore a strategy's state as JSON and arrays, without pickling."""

from typing import Any

import numpy as np
import torch
from flwr.app import Array, ArrayRecord
from flwr.serverapp.strategy import Strategy

from fedpriv.federation.strategies.flower import FlowerAdapter
from fedpriv.scenario.schema import Section


class UnsavableError(Exception):
    """The strategy holds something that has no stored form, so a resumed run starts again."""


def save_strategy(strategy: Strategy, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    """Describe the strategy's attributes, and put their arrays into `arrays`.

    Functions and settings are left out, since building the strategy again restores them.
    """
    if isinstance(strategy, FlowerAdapter):
        strategy = strategy.inner
    return {
        name: _encode(value, arrays)
        for name, value in vars(strategy).items()
        if isinstance(value, torch.nn.Module) or not (callable(value) or isinstance(value, Section))
    }


def restore_strategy(
    strategy: Strategy, saved: dict[str, Any], arrays: dict[str, np.ndarray]
) -> None:
    if isinstance(strategy, FlowerAdapter):
        strategy = strategy.inner
    for name, (kind, content) in saved.items():
        if kind == "strategy":
            restore_strategy(getattr(strategy, name), content, arrays)
        else:
            setattr(strategy, name, _decode([kind, content], arrays))


def _encode(value: Any, arrays: dict[str, np.ndarray]) -> list[Any]:
    def stored(kind: str, array: np.ndarray) -> list[Any]:
        if array.dtype.kind not in "biuf":
            raise UnsavableError
        arrays[key := f"strategy.{len(arrays)}"] = np.array(array, order="C")
        return [kind, key]

    if value is None or type(value) in (bool, int, float, str):
        return ["plain", value]
    if isinstance(value, np.ndarray | np.generic):
        return stored("ndarray" if isinstance(value, np.ndarray) else "scalar", np.asarray(value))
    if isinstance(value, Array):
        return stored("array", value.numpy())
    if isinstance(value, torch.Tensor) and value.is_cpu and not value.requires_grad:
        return stored("tensor", value.numpy())
    if isinstance(value, Strategy):
        return ["strategy", save_strategy(value, arrays)]
    if type(value) in (dict, ArrayRecord):
        return [type(value).__name__, [_encode(pair, arrays) for pair in value.items()]]
    if type(value) in (list, tuple):
        return [type(value).__name__, [_encode(item, arrays) for item in value]]
    raise UnsavableError


def _decode(encoded: list[Any], arrays: dict[str, np.ndarray]) -> Any:
    kind, content = encoded
    if kind == "plain":
        return content
    if isinstance(content, str):
        leaves: dict[str, Any] = {
            "ndarray": np.array,
            "scalar": lambda array: array[()],
            "array": Array,
            "tensor": torch.tensor,
        }
        return leaves[kind](arrays[content])
    containers: dict[str, Any] = {
        "list": list,
        "tuple": tuple,
        "dict": dict,
        "ArrayRecord": lambda pairs: ArrayRecord(dict(pairs)),
    }
    return containers[kind]([_decode(item, arrays) for item in content])
