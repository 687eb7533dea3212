"""Run the Python file that a scenario names, and remember the text that was run."""

import hashlib
import sys
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from fedpriv.errors import InputError
from fedpriv.usercode.fingerprints import is_users_module
from fedpriv.usercode.imported import changed_constants, file_of, imports_in, running_text


@dataclass(frozen=True)
class _Loaded:
    module: ModuleType
    texts: dict[Path, bytes]
    shared: dict[Path, ModuleType]
    """The files beside it that the session had imported already, and so were not run anew."""
    versions: list[tuple[object, bytes]]
    """Of the shared modules, when the file was run."""


_loaded: dict[Path, _Loaded] = {}


def load_file(path: Path, key: str) -> ModuleType:
    """The file's module, which is run again only if its text has changed."""
    if not _is_current(path):
        try:
            source = path.read_bytes()
        except OSError as error:
            raise InputError(f"{key}: cannot read {path} ({error.strerror}). Check it.") from None
        try:
            _loaded[path] = _run_file(path, source)
        except (Exception, SystemExit) as error:
            raise InputError(f"{key}: {path} raised {type(error).__name__}: {error}") from error
    return _loaded[path].module


def run_again(path: Path) -> ModuleType:
    """A second module from a loaded file, which shares no global variable with the first."""
    module, texts = _loaded[path].module, _loaded[path].texts
    try:
        return _run_file(path, texts[path]).module
    finally:
        sys.modules[module.__name__] = module


def texts_of(path: Path) -> dict[Path, bytes]:
    """The text of a loaded file, and of the files beside it that it imported."""
    if (loaded := _loaded.get(path)) is None:
        return {}
    return loaded.texts | {file: running_text(module) for file, module in loaded.shared.items()}


def _is_current(path: Path) -> bool:
    if (loaded := _loaded.get(path)) is None:
        return False
    pairs = zip(loaded.versions, map(_version, loaded.shared.values()), strict=True)
    return all(then[0] is now[0] and then[1] == now[1] for then, now in pairs) and all(
        file.is_file() and file.read_bytes() == text for file, text in loaded.texts.items()
    )


def _version(module: ModuleType) -> tuple[object, bytes]:
    """A reload gives the module a new `__spec__`, which is equal to the old one."""
    return getattr(sys.modules.get(module.__name__), "__spec__", None), changed_constants(module)


def _run_file(path: Path, source: bytes) -> _Loaded:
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
    found = _shared_neighbours(path.parent, source, neighbours)
    files = [file_of(each) for _, each in sorted((neighbours | found).items())]
    shared = {file_of(each): each for each in found.values() if file_of(each) != path}
    return _Loaded(
        module,
        {path: source} | {file: file.read_bytes() for file in files},
        shared,
        [_version(each) for each in shared.values()],
    )


def _forget_neighbours(folder: Path, known: set[str]) -> dict[str, ModuleType]:
    """Unregister what was just imported from the folder: it is then never reused stale, and it
    too is pickled by value."""
    found = {}
    for name in sorted(set(sys.modules) - known):
        file = file_of(sys.modules[name])
        is_beside = folder.joinpath(*name.split(".")) in (file.parent / file.stem, file.parent)
        if is_beside and name.partition(".")[0] not in known:
            found[name] = sys.modules.pop(name)
    return found


def _shared_neighbours(
    folder: Path, source: bytes, fresh: dict[str, ModuleType]
) -> dict[str, ModuleType]:
    """The session's modules that stood in for files of the folder, in an import at any depth."""
    found: dict[str, ModuleType] = {}
    waiting = imports_in(source).union(*map(_imports_of, fresh.values()))
    while waiting:
        name = waiting.pop()
        top = folder / name.partition(".")[0]
        is_beside = top.is_dir() or top.with_suffix(".py").is_file()
        is_new = name not in found and file_of(sys.modules.get(name)).is_file()
        if is_beside and is_new and is_users_module(name):
            found[name] = sys.modules[name]
            waiting |= _imports_of(found[name])
    return found


def _imports_of(module: ModuleType) -> set[str]:
    return imports_in(file_of(module).read_bytes(), module.__package__ or "")
