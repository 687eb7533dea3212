"""A digest of a Python object that is the same in the next session, unless the object has changed.

It covers values and the user's own code, with the global variables that the code reads. A library's
classes and functions count by name. File names, line numbers and memory addresses do not count, so
a notebook's cell may be moved or run again. A pickle would depend on all three.
"""

import dis
import hashlib
import site
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

_OURS = ("fedpriv", "fedpriv_attacks", "fedpriv_strategies")
_SCALARS = (type(None), bool, int, float, complex, str, type(...))
_NAMING = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_CONST")
_ANY_ATTRIBUTE = {"getattr", "vars", "__dict__", "attrgetter"}
"""With one of these, code may read an attribute without naming it."""


@dataclass(frozen=True)
class Fingerprint:
    digest: str
    size: int
    """The bytes that went into the digest."""
    modules: tuple[ModuleType, ...]
    """The user's own modules that define a part of the object."""


class _ModuleValues:
    """The values that code may read from the user's modules, however it comes by the module:
    through a package, an attribute, an argument or a container."""

    def __init__(self) -> None:
        self._modules: list[ModuleType] = []
        self._names: set[str] = set()
        self._given: set[tuple[ModuleType, str]] = set()

    def meet(self, item: Any) -> None:
        if isinstance(item, ModuleType) and is_users_module(item.__name__):
            self._modules.append(item)
        elif isinstance(item, FunctionType) and is_users_module(_home(item)):
            self._given.update(_read_from_modules(item))
            steps = _instructions(item.__code__)
            self._names.update(
                each.argval
                for each in steps
                if isinstance(each.argval, str)
                and (each.opname in _NAMING or each.argval in _ANY_ATTRIBUTE)
            )

    def remaining(self) -> list[Any]:
        """Those that the digest does not have yet."""
        reads_any = bool(self._names & _ANY_ATTRIBUTE)
        found = [
            (module, name)
            for module in self._modules
            for name in sorted(vars(module))
            if name in self._names or (reads_any and module.__name__ != "__main__")
            if not name.startswith("__") and (module, name) not in self._given
        ]
        self._given.update(found)
        return [(module.__name__, name, vars(module)[name]) for module, name in found]


def fingerprint(value: Any) -> Fingerprint:
    digest, size, modules = hashlib.sha256(), 0, set()
    # Each object is kept beside its number, so that no other can take its address.
    seen: dict[int, tuple[int, Any]] = {}
    waiting, module_values = [value], _ModuleValues()
    while waiting or (waiting := module_values.remaining()):
        item = waiting.pop()
        if type(item) in _SCALARS:
            content: Any = ascii(item).encode()
        elif type(item) in (bytes, memoryview):
            content = item
        elif id(item) in seen:
            content = b"@%d" % seen[id(item)][0]
        else:
            # Whether equal tuples are one object is up to the compiler.
            if not isinstance(item, tuple | frozenset):
                seen[id(item)] = (len(seen), item)
            if isinstance(item, type | FunctionType | ModuleType):
                modules.add(_home(item))
                module_values.meet(item)
            parts = _parts(item)
            waiting += reversed(parts)
            content = b"%s(%d" % (type(item).__name__.encode(), len(parts))
        digest.update(b"%d:" % len(content))
        digest.update(content)
        size += len(content)
    own = (sys.modules[name] for name in modules if name in sys.modules and is_users_module(name))
    return Fingerprint(digest.hexdigest(), size, tuple(own))


def is_frame(value: Any) -> bool:
    return _is_instance(value, "pandas", "DataFrame")


def is_users_module(name: str) -> bool:
    """Whether it is a script, a notebook or a file of the user's, and not an installed library."""
    package = name.partition(".")[0]
    if name == "__main__":
        return True
    if package in _OURS or package in sys.stdlib_module_names:
        return False
    # A namespace package has no file, and neither has a module that is written in C.
    files = (getattr(sys.modules.get(each), "__file__", None) or "" for each in (name, package))
    return not any(Path(file).is_relative_to(each) for file in files for each in _library_folders())


@cache
def _library_folders() -> set[str]:
    paths = sysconfig.get_paths()
    return {paths["stdlib"], paths["purelib"], *site.getsitepackages(), site.getusersitepackages()}


def _is_instance(value: Any, module: str, name: str) -> bool:
    """Without importing the module: until that is imported, nothing is an instance."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _home(item: type | FunctionType | ModuleType) -> str:
    """A decorator copies `__module__` from the function that it wraps, but not its globals."""
    if isinstance(item, FunctionType):
        return str(item.__globals__.get("__name__") or item.__module__)
    return item.__name__ if isinstance(item, ModuleType) else str(item.__module__)


def _parts(item: Any) -> list[Any]:
    """What the item consists of."""
    if type(item) in (list, tuple):
        return list(item)
    if type(item) in (dict, MappingProxyType):
        return [part for pair in item.items() for part in pair]
    if isinstance(item, set | frozenset):
        return sorted(fingerprint(each).digest for each in item)
    if isinstance(item, ModuleType):
        return [item.__name__]
    if isinstance(item, type):
        return _class_parts(item)
    if isinstance(item, FunctionType):
        return _function_parts(item)
    if isinstance(item, CodeType):
        return [item.co_code, item.co_consts, item.co_names, item.co_varnames, item.co_argcount]
    if isinstance(item, staticmethod | classmethod):
        return [item.__func__]
    if isinstance(item, property):
        return [item.fget, item.fset]
    if isinstance(item, cached_property):
        return [item.func]
    try:
        return _array_parts(item) or _pickled_parts(item)
    except Exception:
        if _is_instance(item, "torch.nn", "Module"):  # TorchScript cannot be pickled
            codes = [getattr(each, "code", None) for each in item.modules()]
            return [repr(item), codes, dict(item.state_dict())]
        # An open file or a lock has no value to compare.
        return [type(item), getattr(item, "__dict__", None)]


def _class_parts(kind: type) -> list[Any]:
    if not is_users_module(_home(kind)):
        return [kind.__module__, kind.__qualname__]
    members = {
        name: value
        for name, value in vars(kind).items()
        if isinstance(value, FunctionType | staticmethod | classmethod)
        or not name.startswith(("__", "_abc_"))
    }
    # pydantic keeps the defaults of an attack's Options here.
    fields = vars(kind).get("__pydantic_fields__", {})
    defaults = {name: (each.default, each.default_factory) for name, each in fields.items()}
    return [kind.__name__, kind.__bases__, members, defaults]


def _function_parts(function: FunctionType) -> list[Any]:
    closure = _closure(function)
    if not is_users_module(_home(function)):
        # A library's decorator returns a function on which the user may set attributes.
        attributes = _attributes(function, "_") if closure else []
        return [_home(function), function.__qualname__, closure, *attributes]
    through_modules = [vars(module)[name] for module, name in _read_from_modules(function)]
    defaults = (function.__defaults__, function.__kwdefaults__)
    parts = [function.__code__, defaults, closure, _globals_read(function), through_modules]
    return parts + _attributes(function, "__")


def _attributes(function: Any, *ignored: str) -> list[Any]:
    """Those set on a function, less the names that start with one of `ignored`."""
    pairs = getattr(function, "__dict__", {}).items()
    return [(name, value) for name, value in pairs if not name.startswith(ignored)]


def _closure(function: FunctionType) -> list[Any]:
    closure = []
    for cell in function.__closure__ or ():
        try:
            closure.append(cell.cell_contents)
        except ValueError:
            closure.append(None)
    return closure


def _globals_read(function: FunctionType) -> dict[str, Any]:
    steps = _instructions(function.__code__)
    names = [each.argval for each in steps if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
    return {name: function.__globals__[name] for name in names if name in function.__globals__}


def _read_from_modules(function: FunctionType) -> list[tuple[ModuleType, str]]:
    """The attributes that it names, of the user's modules that it names."""
    steps = _instructions(function.__code__)
    attributes = [each.argval for each in steps if each.opname in ("LOAD_ATTR", "LOAD_METHOD")]
    return [
        (module, name)
        for module in (*_globals_read(function).values(), *_closure(function))
        if isinstance(module, ModuleType) and is_users_module(module.__name__)
        for name in attributes
        if name in vars(module)
    ]


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from _instructions(each)


def _array_parts(item: Any) -> list[Any]:
    """The values of a tensor, an array or a table, whatever their layout in memory."""
    if _is_instance(item, "torch", "Tensor"):
        flat = item.detach().cpu().to_dense().contiguous().reshape(-1)
        raw = flat.view(sys.modules["torch"].uint8).numpy()
        return [str(item.dtype), tuple(item.shape), item.requires_grad, raw.data]
    if _is_instance(item, "numpy", "ndarray"):
        return [
            str(item.dtype),
            item.shape,
            item.tolist() if item.dtype.hasobject else item.tobytes(),
        ]
    if is_frame(item):
        columns = [item.iloc[:, at].array for at in range(item.shape[1])]
        return [list(map(str, item.columns)), item.index, *map(_column_parts, columns)]
    if _is_instance(item, "pandas", "Index"):
        return [list(map(str, item.names)), _column_parts(item.to_flat_index().array)]
    if _is_instance(item, "pandas", "Series"):
        return [item.index, _column_parts(item.array)]
    return []


def _column_parts(values: Any) -> list[Any]:
    pandas = sys.modules["pandas"]
    column = pandas.Series(values)
    try:
        hashes = pandas.util.hash_pandas_object(column, index=False)
    except (TypeError, ValueError):  # cells that are lists or the like
        hashes = pandas.util.hash_pandas_object(column.map(ascii), index=False)
    return [str(column.dtype), hashes.to_numpy().tobytes()]


def _pickled_parts(item: Any) -> list[Any]:
    """How `pickle` would rebuild it: a function, its arguments, a state, and items to add."""
    recipe = item.__reduce_ex__(4)
    if isinstance(recipe, str):
        wrapped = getattr(item, "__wrapped__", None)
        attributes = [] if wrapped is None else _attributes(item, "_", "cache_parameters")
        return [recipe, wrapped, *attributes]
    return [list(part) if isinstance(part, Iterator) else part for part in recipe]
