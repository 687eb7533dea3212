"""The user's own code: in a file, in a module, passed from Python, or installed as a plugin."""

from fedpriv.usercode.loading import (
    is_file,
    is_own_code,
    load_afresh,
    load_factory,
    load_subclass,
    sources,
)
from fedpriv.usercode.plugins import installed, load_plugin

__all__ = [
    "installed",
    "is_file",
    "is_own_code",
    "load_afresh",
    "load_factory",
    "load_plugin",
    "load_subclass",
    "sources",
]
