"""The part of a Python file that one of its names depends on."""

import ast
import re

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_INDIRECT = {"globals", "vars", "locals", "exec", "__dict__", "__subclasses__"}
"""With one of these, code may reach a definition without naming it."""


def reachable_source(source: bytes, name: str) -> str:
    """The file less its comments, and less the functions, classes and imports that neither `name`
    nor any other statement uses. An attack in the model's file is then no part of the model."""
    try:
        module = ast.parse(source)
    except (SyntaxError, ValueError):
        return source.decode(errors="replace")
    optional = {id(each): each for each in module.body if _only_binds(each)}
    waiting = [each for each in module.body if id(each) not in optional]
    used = {name}
    while True:
        used.update(word for each in waiting for word in _words(each))
        waiting = [each for each in optional.values() if _bound(each) & used]
        if not waiting:
            break
        for each in waiting:
            del optional[id(each)]
    # `model.eval()` and `model.modules()` are no such thing, so these two count only as written.
    if used & _INDIRECT or re.search(rb"(?<![\w.])eval\(|sys\.modules", source):
        return ast.unparse(module)
    module.body = [each for each in module.body if id(each) not in optional]
    for each in module.body:
        if isinstance(each, ast.Import | ast.ImportFrom) and _only_binds(each):
            each.names = [alias for alias in each.names if _name_of(alias) in used]
    return ast.unparse(module)


def _only_binds(statement: ast.stmt) -> bool:
    """A decorator may register what it decorates, and `import *` binds unknown names."""
    if isinstance(statement, _DEFINITIONS):
        return all("dataclass" in _words(each) for each in statement.decorator_list)
    if isinstance(statement, ast.ImportFrom) and statement.module == "__future__":
        return False
    return isinstance(statement, ast.Import | ast.ImportFrom) and "*" not in _bound(statement)


def _bound(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return set(map(_name_of, statement.names))
    return {statement.name} if isinstance(statement, _DEFINITIONS) else set()


def _name_of(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _words(node: ast.AST) -> set[str]:
    """Every name and attribute in it, and each text that could be one."""
    found = set()
    for each in ast.walk(node):
        word = getattr(each, "id", None) or getattr(each, "attr", None)
        found.add(word or (each.value if isinstance(each, ast.Constant) else None))
    return {word for word in found if isinstance(word, str)}
