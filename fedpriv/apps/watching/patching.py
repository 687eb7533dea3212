"""Wrap a library's function. Only a process that exists to run the app may do this."""

import functools
from collections.abc import Callable
from typing import Any

Wrapper = Callable[..., Any]


def around(owner: Any, name: str) -> Callable[[Wrapper], Wrapper]:
    """Have calls to `owner.name` go to the decorated function, with the original first."""

    def install(wrapper: Wrapper) -> Wrapper:
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs)

        setattr(owner, name, wrapped)
        return wrapper

    return install


def stand_in(original: type, **methods: Any) -> type:
    """A subclass to put in a built-in class's place. Instances of the original still count."""

    class Lenient(type(original)):  # type: ignore[misc]
        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, original)

    return Lenient(original.__name__, (original,), {"__module__": original.__module__, **methods})
