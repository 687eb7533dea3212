"""Make a scenario's paths absolute, so that it means the same from any folder."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fedpriv.scenario.keys.data import SiteConfig
from fedpriv.scenario.shape import Key, dotted
from fedpriv.usercode.objects import names_object

_FILES = re.compile(r"data\.(path|frame|test)|model\.weights")
_SITE_KEY = re.compile(
    rf"(.+?)\.((?:frame|{'|'.join(SiteConfig.model_fields)})(?:\..+)?)", re.DOTALL
)
CODE_KEYS = re.compile(
    r"(data|model|strategy|privacy\.(transform|defence|aggregator)|attacks\.\d+)\.factory"
    r"|data\.task|training\.(loss|clients)"
)
"""The keys whose value may be `file.py:name`, `module:name` or an object."""


def split_site_key(key: str) -> tuple[str, str]:
    """A dotted key below `data.clients` as the site's name, which may hold dots, and the rest."""
    match = _SITE_KEY.fullmatch(key)
    return (match[1], match[2]) if match else (key, "")


def is_table_key(key: Key) -> bool:
    """Whether the key names a source of records, which may be a DataFrame."""
    return key[:1] == ("data",) and _is_file(key)


def _is_file(key: Key) -> bool:
    if key[:2] == ("data", "clients") and len(key) > 2:
        return key[3:] in ((), ("path",), ("test",))
    start, found, rest = dotted(key).partition("data.clients.")
    if found and not start:
        return split_site_key(rest)[1] in ("", "path", "test")
    return bool(_FILES.fullmatch(dotted(key)))


def with_absolute_paths(
    document: dict[str, Any], folder: Path, overridden: Callable[[Key], bool]
) -> dict[str, Any]:
    """Paths start from `folder`. One that an override gave may start from the working folder."""

    def locate(text: str, key: Key) -> str:
        path = os.path.expanduser(text)  # noqa: PTH111 - Path's own raises on an unknown user
        beside = os.path.normpath(folder / path)
        if overridden(key) and not os.path.lexists(beside):
            return os.path.normpath(Path.cwd() / path)
        return beside

    def walk(value: Any, key: Key, meaning: Key) -> Any:
        """`meaning` is the key that the value sets in a run, which differs inside `sweep`."""
        if isinstance(value, dict):
            is_variant = key[:2] == ("sweep", "variants") and len(key) == 3
            is_grid = key[:1] == ("sweep",) and key[-1] == "grid"
            start = () if is_variant or is_grid else meaning
            return {
                name: [walk(point, (*key, name), (name,)) for point in each]
                if is_grid and isinstance(each, list)
                else walk(each, (*key, name), (*start, name))
                for name, each in value.items()
            }
        if isinstance(value, list):
            return [walk(each, (*key, at), (*meaning, at)) for at, each in enumerate(value)]
        if isinstance(value, str) and value and not names_object(value):
            file, _, name = value.rpartition(":")
            if _is_file(meaning):
                return locate(value, key)
            if dotted(meaning) == "model.pretrained":
                # What is not written as a path, and is not on the disk, is a name on the Hub.
                path = locate(value, key)
                return path if value.startswith((".", "~")) or os.path.lexists(path) else value
            if CODE_KEYS.fullmatch(dotted(meaning)) and file.endswith(".py"):
                return f"{locate(file, key)}:{name}"
        return value

    return walk(document, (), ())
