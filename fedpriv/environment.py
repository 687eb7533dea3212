"""Environment variables: settings that change how a run waits, never what it computes."""

import os

from fedpriv.errors import InputError


def seconds_from(name: str, *, default: float) -> float:
    text = os.environ.get(name) or str(default)
    if not text.replace(".", "", 1).isdecimal():
        raise InputError(f"{name} is {text!r}. Set it to a number of seconds.")
    return float(text)
