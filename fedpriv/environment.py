"""Environment variables: settings that change how a run waits, never what it computes."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from fedpriv.errors import InputError


def seconds_from(name: str, *, default: float) -> float:
    text = os.environ.get(name) or str(default)
    if not text.replace(".", "", 1).isdecimal():
        raise InputError(f"{name} is {text!r}. Set it to a number of seconds.")
    return float(text)


@contextmanager
def environment_with(settings: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in settings}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
