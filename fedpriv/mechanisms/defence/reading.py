"""Find `turn.records` in a defence's code, also in a branch that no trial would take.

A defence that reads its records only now and then has no guarantee, and `fedpriv check` has to
say so before it has happened. A reading that this misses is still noted when it happens.
"""

import dis
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial
from itertools import pairwise
from types import CodeType, FunctionType, MethodType

from fedpriv.mechanisms.defence.interface import Defence


def mentions_records(defence: Defence) -> bool:
    """Whether its methods, or the user's functions that they name, take a `.records` attribute."""
    classes = [each for each in type(defence).__mro__ if each not in Defence.__mro__]
    homes = {each.__module__ for each in classes}
    waiting: list[object] = [*classes, *getattr(defence, "__dict__", {}).values()]
    seen: dict[int, object] = {}
    while waiting:
        if id(value := waiting.pop()) in seen:
            continue
        seen[id(value)] = value
        if isinstance(value, MethodType | staticmethod | classmethod):
            waiting.append(value.__func__)
        elif isinstance(value, partial | cached_property):
            waiting.append(value.func)
        elif isinstance(value, property):
            waiting.append(value.fget)
        elif isinstance(value, type) and _is_own(value, homes):
            waiting += vars(value).values()
        elif isinstance(value, FunctionType):
            if (wrapped := getattr(value, "__wrapped__", None)) is not None:
                waiting.append(wrapped)
            if _is_own(value, homes):
                if any(map(_loads_records, _nested(value.__code__))):
                    return True
                waiting += _named_by(value)
    return False


def _is_own(value: type | FunctionType, homes: set[str]) -> bool:
    """The files that a factory imports from beside it are not kept in `sys.modules`."""
    return value.__module__ in homes or value.__module__ not in sys.modules


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _loads_records(code: CodeType) -> bool:
    """`self.records` is the defence's own attribute, so it does not count."""
    for owner, step in pairwise(dis.get_instructions(code)):
        name = (
            owner.argval[-1] if isinstance(owner.argval, tuple) and owner.argval else owner.argval
        )
        if step.opname == "LOAD_ATTR" and step.argval == "records" and name != "self":
            return True
    return False


def _named_by(function: FunctionType) -> Iterator[object]:
    for code in _nested(function.__code__):
        yield from (function.__globals__.get(name) for name in code.co_names)
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # the cell is empty
            yield cell.cell_contents
