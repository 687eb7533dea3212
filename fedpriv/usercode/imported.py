"""What a module that the session has imported really runs, which its file may no longer say."""

import ast
import marshal
import os
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER, resolve_name
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from fedpriv.errors import InputError
from fedpriv.usercode.fingerprints import fingerprint, is_users_module

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_WRITING = ("add", "append", "extend", "insert", "pop", "remove", "setdefault", "update")
_PYC_HEADER = 16

_checked: dict[str, tuple[Any, bytes]] = {}
"""By module: its `__spec__`, which a reload replaces, and the text that it was found to run."""


def file_of(module: ModuleType | None) -> Path:
    return Path(getattr(module, "__file__", None) or "")


def running_text(module: ModuleType) -> bytes:
    """Its file's text, followed by the constants that have another value in this session.

    Raises InputError if the file's code is not the code that was imported.
    """
    name, file = module.__name__, file_of(module)
    text = file.read_bytes()
    spec, known = _checked.get(name, (None, None))
    if known is None or spec is not module.__spec__:
        known = text if _may_be_from(module, text) else None
    if known is None or (known != text and _code_digest(known) != _code_digest(text)):
        raise InputError(
            f"{file} has changed since this session imported it, so its old code would run. "
            f"Save it and call importlib.reload(sys.modules[{name!r}]), or start a new session."
        )
    _checked[name] = (module.__spec__, text)
    return text + changed_constants(module)


def changed_constants(module: ModuleType) -> bytes:
    """Such as `SIGMA = 0.1`, if the file says otherwise. Usually empty."""
    if not is_users_module(module.__name__) or not file_of(module).is_file():
        return b""
    now = vars(module)
    return "".join(
        f"\n{name} = {fingerprint(now[name]).digest}"
        for name, value in _constants(file_of(module).read_bytes()).items()
        if name in now and fingerprint(now[name]).digest != fingerprint(value).digest
    ).encode()


def imports_in(text: bytes, package: str = "") -> set[str]:
    """The modules that may be imported when the text itself is, with their packages."""
    found: set[str] = set()
    for node in _run_on_import(_parsed(text)):
        if isinstance(node, ast.Import):
            found.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                base = resolve_name("." * node.level + (node.module or ""), package)
                found.update(f"{base}.{alias.name}" for alias in node.names)
    return {name.rsplit(".", cut)[0] for name in found for cut in range(name.count(".") + 1)}


def _run_on_import(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        test = ast.unparse(child.test) if isinstance(child, ast.If) else ""
        is_skipped = test in ("__name__ == '__main__'", "TYPE_CHECKING", "typing.TYPE_CHECKING")
        if not is_skipped and not isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef):
            yield child
            yield from _run_on_import(child)


def _parsed(text: bytes) -> ast.Module:
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError):
        return ast.parse("")


@lru_cache(maxsize=64)
def _constants(text: bytes) -> dict[str, Any]:
    """The global names that the text binds once, to a literal that its code does not fill."""
    tree = _parsed(text)
    bound = Counter(
        node.id
        for statement in tree.body
        if not isinstance(statement, _DEFINITIONS)
        for node in ast.walk(statement)
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    )
    bound.update(n for node in ast.walk(tree) if isinstance(node, ast.Global) for n in node.names)
    bound.update(_written_to(node) for node in ast.walk(tree))
    found = {}
    for statement in tree.body:
        if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
            target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
            if isinstance(target, ast.Name) and bound[target.id] == 1:
                with suppress(ValueError, TypeError):
                    found[target.id] = ast.literal_eval(statement.value)
    return {name: value for name, value in found.items() if value not in ([], {}, set())}


def _written_to(node: ast.AST) -> str:
    """The name in `name[key] = value` or `name.append(value)`, if the node is such a thing."""
    is_item = isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load)
    if is_item or (isinstance(node, ast.Attribute) and node.attr in _WRITING):
        while isinstance(node, ast.Subscript | ast.Attribute):
            node = node.value
        return node.id if isinstance(node, ast.Name) else ""
    return ""


def _may_be_from(module: ModuleType, text: bytes) -> bool:
    """Python keeps no text of an import. It does keep the bytecode, in functions and in a file."""
    is_plain = type(getattr(module, "__loader__", None)) is SourceFileLoader
    if not is_plain or not is_users_module(module.__name__):
        return True
    if (code := _compiled(text)) is None:
        return False
    if (cached := _cached_code(module)) and fingerprint(cached).digest != fingerprint(code).digest:
        return False
    written: dict[str, set[str]] = {}
    for each in _nested(code):
        written.setdefault(each.co_qualname, set()).add(fingerprint(each).digest)
    # A reload leaves behind the functions that the file no longer has.
    return all(
        fingerprint(each).digest in written[each.co_qualname]
        for each in _function_codes(module)
        if each.co_qualname in written
    )


def _compiled(text: bytes) -> CodeType | None:
    try:
        return compile(text, "<text>", "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        return None


def _code_digest(text: bytes) -> str:
    return fingerprint(_compiled(text) or text).digest


def _cached_code(module: ModuleType) -> CodeType | None:
    """From the `.pyc` file, unless the import cannot have brought that up to date."""
    cached = Path(getattr(module, "__cached__", None) or "")
    if not sys.dont_write_bytecode and os.access(cached.parent, os.W_OK):
        with suppress(OSError, ValueError, EOFError, TypeError):
            if (content := cached.read_bytes()).startswith(MAGIC_NUMBER):
                code: CodeType = marshal.loads(content[_PYC_HEADER:])
                return code
    return None


def _nested(code: CodeType) -> Iterator[CodeType]:
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield each
            yield from _nested(each)


def _function_codes(module: ModuleType) -> list[CodeType]:
    values = list(vars(module).values())
    members = [each for kind in values if isinstance(kind, type) for each in vars(kind).values()]
    return [
        each.__code__
        for each in (*values, *members)
        if isinstance(each, FunctionType) and each.__code__.co_filename == module.__file__
    ]
