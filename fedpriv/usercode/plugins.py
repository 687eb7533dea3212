"""Plugins that are installed under an entry-point group."""

import sys
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from fedpriv.errors import InputError, suggestion


def installed(group: str) -> dict[str, EntryPoint]:
    """The plugins of an entry-point group, by name."""
    return _installed(group, tuple(sys.path))


@cache
def _installed(group: str, search_path: tuple[str, ...]) -> dict[str, EntryPoint]:
    return {point.name: point for point in entry_points(group=group)}


def load_plugin(group: str, name: str, key: str) -> Any:
    """Import one plugin; `key` is the scenario key that named it."""
    plugins = installed(group)
    if name not in plugins:
        raise InputError(f"{key}: {name!r} is not installed. {suggestion(name, plugins)}")
    try:
        return plugins[name].load()
    except Exception as error:
        raise InputError(
            f"{key}: the plugin {plugins[name].value} failed to load: {error}. Reinstall it."
        ) from error
