"""Run the Python file that a scenario names, and remember the text that was run."""

import hashlib
import sys
from pathlib import Path
from types import ModuleType

from fedpriv.errors import InputError

_loaded: dict[Path, tuple[ModuleType, dict[Path, bytes]]] = {}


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
    return _loaded[path][0]


def run_again(path: Path) -> ModuleType:
    """A second module from a loaded file, which shares no global variable with the first."""
    module, texts = _loaded[path]
    try:
        return _run_file(path, texts[path])[0]
    finally:
        sys.modules[module.__name__] = module


def texts_of(path: Path) -> dict[Path, bytes]:
    """The text of a loaded file, and of the files beside it that it imported."""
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
