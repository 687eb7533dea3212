"""From a scenario's value to the code that it names.

The value is `file.py:name`, `module:name`, or the text of an object that was passed from Python.
"""

import importlib
import sys
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from fedpriv.errors import InputError, suggestion
from fedpriv.usercode import files
from fedpriv.usercode.adapting import as_factory
from fedpriv.usercode.imported import file_of, running_text
from fedpriv.usercode.objects import names_object, object_of, send_by_value

Base = TypeVar("Base")


def is_own_code(spec: str) -> bool:
    """Whether the value names the user's code, and not something built in."""
    return ":" in spec


def is_file(spec: str) -> bool:
    return spec.rpartition(":")[0].endswith(".py")


def load_factory(spec: str, key: str) -> Any:
    """The class or function that `spec` names; `key` is the scenario key."""
    if names_object(spec):
        return as_factory(object_of(spec, key), key)
    place, _, name = spec.rpartition(":")
    module = files.load_file(Path(place), key) if is_file(spec) else _import(place, key)
    found = getattr(module, name, None)
    if found is None or (is_file(spec) and not callable(found)):
        names = [each for each, value in vars(module).items() if callable(value)]
        raise InputError(f"{key}: {place} has no function {name!r}. {suggestion(name, names)}")
    return found if is_file(spec) else as_factory(found, key)


def load_afresh(spec: str) -> Any:
    """Run the file of a loaded factory once more, and return that name from the new module."""
    file, _, name = spec.rpartition(":")
    return getattr(files.run_again(Path(file)), name)


def load_subclass(
    base: type[Base], spec: str, key: str, bundled: Mapping[str, type[Base]]
) -> type[Base]:
    """The bundled class of that name, or the user's own; `key` is the scenario key."""
    if not is_own_code(spec):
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
    """The text of a loaded factory's file, and of the files beside it that it imported.

    For `module:name`, the text of that module alone. For an object, its text, with its digest.
    Raises InputError if the session runs an older version of one of these files.
    """
    if names_object(spec):
        return {Path(spec): spec.encode()}
    place = spec.rpartition(":")[0]
    if is_file(spec):
        return files.texts_of(Path(place))
    file = file_of(sys.modules.get(place))
    return {file: running_text(sys.modules[place])} if file.is_file() else {}


def _import(name: str, key: str) -> ModuleType:
    # With options, a function such as os.system would let a scenario alone run any command.
    if name.partition(".")[0] in sys.stdlib_module_names:
        raise InputError(
            f"{key}: {name} is part of Python itself. Name your own module, or write {name}.py."
        )
    try:
        module = importlib.import_module(name)
    except (Exception, SystemExit) as error:
        raise InputError(
            f"{key}: importing {name} raised {type(error).__name__}: {error}. Install the module, "
            "or name its file as file.py:name."
        ) from error
    send_by_value(module)
    return module
