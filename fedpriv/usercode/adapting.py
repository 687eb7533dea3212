"""A scenario's keys ask for factories. From Python, users may pass the finished thing instead."""

import copy
import inspect
from collections.abc import Callable
from functools import partial
from types import new_class
from typing import Any

from fedpriv.errors import InputError
from fedpriv.usercode.fingerprints import is_frame
from fedpriv.usercode.objects import is_code


def as_factory(value: Any, key: str) -> Any:
    """What `key` would find in a factory file that gives this value."""
    if is_frame(value):
        raise InputError(f"{key}: this is a DataFrame. Give it as data.frame.")
    if adapt := _FORMS.get(key.removesuffix(".factory")):
        return adapt(value, key)
    return value if is_code(value) else _copier(value, key)


def _copier(instance: Any, key: str) -> type:
    """A subclass of the instance's class, which gives a copy of the instance when it is called.

    So the run and each of its controls start from the same state, and the instance keeps it.
    """
    kind = type(instance)

    def new(_: type, *__: Any, **options: Any) -> Any:
        for name, wanted in options.items():
            if wanted is not None and getattr(instance, name, None) != wanted:
                raise InputError(
                    f"{key}: this {kind.__name__} is built already, so its {name} cannot be set. "
                    "Pass its class."
                )
        return copy.deepcopy(instance)

    try:
        return new_class(
            kind.__name__,
            (kind,),
            exec_body=lambda members: members.update(__new__=new, __module__="fedpriv_user"),
        )
    except TypeError as error:
        raise InputError(f"{key}: a {kind.__name__} cannot be used here ({error}).") from None


def _model(value: Any, key: str) -> Any:
    """A module, or a class or function that takes the shape and the outputs, or nothing."""
    if not is_code(value):
        return lambda *_: copy.deepcopy(value)
    takes_nothing = _takes(value) and "input_shape" not in _parameters(value)
    # A function may return a module that the user keeps.
    return lambda *sizes: copy.deepcopy(value() if takes_nothing else value(*sizes))


def _loss(value: Any, key: str) -> Any:
    """A function, or a callable object such as `nn.CrossEntropyLoss()`, or its class."""
    if isinstance(value, type) and _takes(value):
        value = value()
    if not callable(value) or isinstance(value, type):
        raise InputError(f"{key}: this is no loss. Pass a function of the outputs and the labels.")
    return value if is_code(value) else copy.deepcopy(value)


def _transform(value: Any, key: str) -> Any:
    """A factory, or the function of an update. The latter's other arguments are the options."""
    if not is_code(value):
        return _copier(value, key)
    if isinstance(value, type):
        return value

    def factory(**options: Any) -> Any:
        return value(**options) if _takes(value, **options) else partial(value, **options)

    return factory


def _parameters(function: Any) -> list[str]:
    try:
        return list(inspect.signature(function).parameters)
    except (TypeError, ValueError):
        return []


def _takes(function: Any, /, **options: Any) -> bool:
    """Whether it can be called with these options and nothing else."""
    try:
        inspect.signature(function).bind(**options)
    except (TypeError, ValueError):
        return False
    return True


_FORMS: dict[str, Callable[[Any, str], Any]] = {
    "model": _model,
    "training.loss": _loss,
    "privacy.transform": _transform,
}
"""The keys whose things are callable themselves, and so have to be told from their factories."""
