"""Save and restore a strategy's state as JSON and arrays, without pickling."""

import dis
from types import FunctionType, MemberDescriptorType
from typing import Any

import numpy as np
import torch
from flwr.app import Array, ArrayRecord, ConfigRecord
from flwr.serverapp.strategy import Strategy

from fedpriv.federation.strategies.flower import FlowerAdapter
from fedpriv.federation.strategies.wrappers import held_by, is_users, with_wrapped
from fedpriv.scenario.schema import Section

KEPT = "fedpriv.kept"  # no attribute has a dot in its name
_MUTABLE = (list, dict, set, np.ndarray, torch.Tensor, np.random.Generator, np.random.RandomState)


class UnsavableError(Exception):
    """The strategy holds something that has no stored form, so a resumed run starts again."""


def save_strategy(strategy: Strategy, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    """Describe the strategy's attributes, and put their arrays into `arrays`.

    Functions and settings are left out, since building the strategy again restores them.
    """
    if not isinstance(strategy, FlowerAdapter):
        return _save(strategy, arrays)
    if _has_state_outside_attributes(strategy.inner):
        raise UnsavableError
    return _save(strategy.inner, arrays) | {KEPT: _encode(strategy.kept, arrays)}


def restore_strategy(
    strategy: Strategy, saved: dict[str, Any], arrays: dict[str, np.ndarray]
) -> None:
    if isinstance(strategy, FlowerAdapter):
        if KEPT in saved:
            strategy.kept = _decode(saved[KEPT], arrays)
        strategy = strategy.inner
    for name, (kind, content) in saved.items():
        if kind == "strategy":
            restore_strategy(getattr(strategy, name), content, arrays)
        elif name != KEPT:
            setattr(strategy, name, _decode([kind, content], arrays))


def _save(strategy: Strategy, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    return {
        name: ["strategy", _save(value, arrays)]
        if isinstance(value, Strategy)
        else _encode(value, arrays)
        for name, value in _attributes(strategy).items()
        if isinstance(value, torch.nn.Module) or not (callable(value) or isinstance(value, Section))
    }


def _attributes(strategy: Strategy) -> dict[str, Any]:
    slots = {
        name: getattr(strategy, name)
        for kind in type(strategy).__mro__
        for name, member in vars(kind).items()
        if isinstance(member, MemberDescriptorType) and hasattr(strategy, name)
    }
    return slots | vars(strategy)


def _has_state_outside_attributes(strategy: Strategy) -> bool:
    """In a closure, a global variable, its class, or a strategy that is held some other way."""
    saved = [strategy]
    for holder in saved:
        inner = [each for each in _attributes(holder).values() if isinstance(each, Strategy)]
        if any(each is other for each in inner for other in saved):
            return True
        saved += inner
    if len(with_wrapped(strategy)) > len(saved):
        return True
    return any(_holds_state(each) for each in held_by(strategy) if callable(each))


def _holds_state(code: Any) -> bool:
    if not is_users(code):
        return False
    if isinstance(code, type):
        own = (value for name, value in vars(code).items() if not name.startswith("__"))
        return any(isinstance(value, _MUTABLE) for value in own)
    if not isinstance(code, FunctionType):
        return bool(getattr(code, "__dict__", None)) and not isinstance(code, Strategy)
    values = [code.__globals__.get(name) for name in code.__code__.co_names]
    values += [each for cell in code.__closure__ or () for each in held_by(cell)[1:2]]
    rebinds = any(
        each.opname == "STORE_GLOBAL"
        or (each.opname == "STORE_DEREF" and each.argval in code.__code__.co_freevars)
        for each in dis.get_instructions(code)
    )
    return rebinds or any(isinstance(value, _MUTABLE) for value in values)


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
    if type(value) in (dict, ArrayRecord, ConfigRecord):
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
        "ConfigRecord": lambda pairs: ConfigRecord(dict(pairs)),
    }
    return containers[kind]([_decode(item, arrays) for item in content])
