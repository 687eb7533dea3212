"""Load code that a scenario names: a `factory` file or an installed plugin."""

import hashlib
import sys
from collections.abc import Mapping
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from fedpriv.errors import InputError, suggestion

Base = TypeVar("Base")

_loaded: dict[Path, tuple[ModuleType, dict[Path, bytes]]] = {}


def load_factory(spec: str, key: str) -> Any:
    """Run the file of `file.py:name` and return that name; `key` is the scenario key."""
    file, _, name = spec.rpartition(":")
    path = Path(file)
    if not _is_current(path):
        try:
            source = path.read_bytes()
        except OSError as error:
            raise InputError(f"{key}: cannot read {path} ({error.strerror}). Check it.") from None
        try:
            _loaded[path] = _run_file(path, source)
        except (Exception, SystemExit) as error:
            raise InputError(f"{key}: {path} raised {type(error).__name__}: {error}") from error
    module = _loaded[path][0]
    if not callable(found := getattr(module, name, None)):
        names = [each for each, value in vars(module).items() if callable(value)]
        raise InputError(f"{key}: {path} has no function {name!r}. {suggestion(name, names)}")
    return found


def load_afresh(spec: str) -> Any:
    """Run the file of a loaded factory once more, and return that name from the new module."""
    file, _, name = spec.rpartition(":")
    module, texts = _loaded[path := Path(file)]
    try:
        return getattr(_run_file(path, texts[path])[0], name)
    finally:
        sys.modules[module.__name__] = module


def load_subclass(
    base: type[Base], spec: str, key: str, bundled: Mapping[str, type[Base]]
) -> type[Base]:
    """The bundled class of that name, or the one in `file.py:Class`; `key` is the scenario key."""
    if ".py:" not in spec:
        if spec not in bundled:
            remedy = suggestion(spec, bundled)
            raise InputError(f"{key}: {spec!r} is neither built in nor file.py:Class. {remedy}")
        return bundled[spec]
    found = load_factory(spec, key)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(f"{key}: {spec} is not a subclass of {base.__name__}. Make it one.")
    if missing := sorted(getattr(found, "__abstractmethods__", ())):
        raise InputError(f"{key}: {found.__name__} lacks {', '.join(missing)}. Define that.")
    return found


def sources(spec: str) -> dict[Path, bytes]:
    """The text of a loaded factory's file, and of the files beside it that it imported."""
    path = Path(spec.rpartition(":")[0])
    return _loaded[path][1] if path in _loaded else {}


def _is_current(path: Path) -> bool:
    files = _loaded[path][1].items() if path in _loaded else ()
    return bool(files) and all(file.is_file() and file.read_bytes() == text for file, text in files)


def _run_file(path: Path, source: bytes) -> tuple[ModuleType, dict[Path, bytes]]:
    import cloudpickle

    module = ModuleType(f"fedpriv_user_{hashlib.sha256(bytes(path) + source).hexdigest()[:16]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    # By value, so that the code reaches workers that share no file system with us.
    cloudpickle.register_pickle_by_value(module)
    known = set(sys.modules)
    sys.path.insert(0, str(path.parent))
    try:
        exec(compile(source, path, "exec"), vars(module))
    finally:
        sys.path.remove(str(path.parent))
        neighbours = _forget_neighbours(path.parent, known)
    return module, {path: source} | {file: file.read_bytes() for file in neighbours}


def _forget_neighbours(folder: Path, known: set[str]) -> list[Path]:
    """Unregister what was just imported from the folder: it is then never reused stale, and it
    too is pickled by value."""
    files = []
    for name in sorted(set(sys.modules) - known):
        file = Path(getattr(sys.modules[name], "__file__", None) or "")
        is_beside = folder.joinpath(*name.split(".")) in (file.parent / file.stem, file.parent)
        if is_beside and name.partition(".")[0] not in known:
            del sys.modules[name]
            files.append(file)
    return files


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
