"""Environment variables: how a run waits and where it keeps files, never what it computes."""

import os
from pathlib import Path

from fedpriv.errors import InputError


def seconds_from(name: str, *, default: float) -> float:
    text = os.environ.get(name) or str(default)
    if not text.replace(".", "", 1).isdecimal():
        raise InputError(f"{name} is {text!r}. Set it to a number of seconds.")
    return float(text)


def cache_folder() -> Path:
    from platformdirs import user_cache_path

    return Path(os.environ.get("FEDPRIV_CACHE") or user_cache_path("fedpriv")).expanduser()
