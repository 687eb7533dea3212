"""Load code that a scenario names: a `factory` file or an installed plugin."""

import hashlib
import sys
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from fedpriv.errors import InputError, suggestion


def factory_file(spec: str) -> Path:
    """The file of a `file.py:name` reference."""
    return Path(spec.rpartition(":")[0])


def load_factory(spec: str, key: str) -> Any:
    """Run the file of `file.py:name` and return that name; `key` is the scenario key."""
    path, name = factory_file(spec), spec.rpartition(":")[2]
    try:
        source = path.read_bytes()
    except OSError as error:
        raise InputError(f"{key}: cannot read {path} ({error.strerror}). Check the path.") from None
    try:
        module = _run_file(path, source)
    except Exception as error:
        raise InputError(f"{key}: {path} raised {type(error).__name__}: {error}") from error
    if not callable(found := getattr(module, name, None)):
        names = [each for each, value in vars(module).items() if callable(value)]
        raise InputError(f"{key}: {path} has no function {name!r}. {suggestion(name, names)}")
    return found


@cache
def _run_file(path: Path, source: bytes) -> ModuleType:
    import cloudpickle

    module = ModuleType(f"fedpriv_user_{hashlib.sha256(source).hexdigest()[:16]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    known = set(sys.modules)
    sys.path.insert(0, str(path.parent))
    try:
        exec(compile(source, path, "exec"), vars(module))
    finally:
        sys.path.remove(str(path.parent))
    neighbours = [
        sys.modules[name]
        for name in sorted(set(sys.modules) - known)
        if path.parent / name in _locations(sys.modules[name])
    ]
    _NEIGHBOURS[path] = [Path(str(each.__file__)) for each in neighbours]
    # By value, so that the code reaches workers that share no file system with us.
    for each in (module, *neighbours):
        cloudpickle.register_pickle_by_value(each)
    return module


_NEIGHBOURS: dict[Path, list[Path]] = {}


def _locations(module: ModuleType) -> tuple[Path, ...]:
    file = getattr(module, "__file__", None)
    return (Path(file).with_suffix(""), Path(file).parent) if isinstance(file, str) else ()


def source_files(spec: str) -> list[Path]:
    """The file of a loaded factory, and the files beside it that it imported."""
    path = factory_file(spec)
    return [path, *_NEIGHBOURS.get(path, [])]


def installed(group: str) -> dict[str, EntryPoint]:
    """The plugins of an entry-point group, by name."""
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
