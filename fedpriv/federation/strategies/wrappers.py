"""Strategies that hold other strategies, such as Flower's wrappers for differential privacy."""

import gc
import logging
import sys
from collections.abc import Iterable
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from flwr.serverapp import strategy as flower
from flwr.serverapp.strategy import Strategy

CLIPS_AT_SERVER = (
    flower.DifferentialPrivacyServerSideFixedClipping,
    flower.DifferentialPrivacyServerSideAdaptiveClipping,
)
CLIPS_AT_CLIENTS = (
    flower.DifferentialPrivacyClientSideFixedClipping,
    flower.DifferentialPrivacyClientSideAdaptiveClipping,
)

_LIBRARIES = {"flwr", "fedpriv", "fedpriv_strategies", "numpy", "scipy", "torch"}
_OPAQUE = (ModuleType, FrameType, CodeType, logging.Logger, np.ndarray, torch.Tensor)
_PLAIN = (str, bytes, int, float, type(None))
_MOST_OBJECTS = 50_000


def with_wrapped(strategy: object) -> list[Strategy]:
    """The strategy, then every other that it holds, however and at any depth."""
    return [each for each in held_by(strategy) if issubclass(type(each), Strategy)]


def held_by(root: object) -> list[Any]:
    """The object, then all that it refers to: through attributes, slots and containers, and
    through the classes, closures and global names of code that is not a library's."""
    found, seen = [root], {id(root)}
    for holder in found:
        for item in _referents(holder):
            if id(item) not in seen and not issubclass(type(item), _PLAIN):
                seen.add(id(item))
                found.append(item)
        if len(found) > _MOST_OBJECTS:
            break
    return found


def is_users(code: object) -> bool:
    """Whether a class or function comes from outside Python, Flower and their like."""
    package = str(getattr(code, "__module__", None) or "builtins").partition(".")[0]
    return package not in _LIBRARIES and package not in sys.stdlib_module_names


def users_functions(root: object) -> list[FunctionType]:
    return [each for each in held_by(root) if type(each) is FunctionType and is_users(each)]


def _referents(holder: Any) -> Iterable[object]:
    kind = type(holder)
    if issubclass(kind, _OPAQUE):
        return ()
    if issubclass(kind, type):
        return [*vars(holder).values(), *holder.__bases__] if is_users(holder) else ()
    if kind is FunctionType:
        names = _global_names(holder.__code__) if is_users(holder) else []
        named = [holder.__globals__.get(name) for name in names]
        return [holder.__closure__, holder.__defaults__, holder.__kwdefaults__, *named]
    return gc.get_referents(holder)


def _global_names(code: CodeType) -> list[str]:
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return [*code.co_names, *(name for each in inner for name in _global_names(each))]
