"""What has been released keeps working: `released.json` may gain lines, and never lose one."""

import dataclasses
import importlib
import inspect
import json
import re
from functools import cached_property
from pathlib import Path

import pydantic
import pytest
import typer

from fedpriv._moved import MOVED
from fedpriv.cli import app

HERE = Path(__file__).parent
RELEASED = json.loads((HERE / "released.json").read_text())


def resolve(path):
    module, _, name = path.partition(":")
    return getattr(importlib.import_module(module), name)


def parameters(function):
    """Each parameter as [name, kind, default]. A default that is no plain value is `...`."""

    def default(value):
        if value is inspect.Parameter.empty:
            return None
        plain = value is None or isinstance(value, bool | int | float | str | tuple)
        return repr(value) if plain else "..."

    found = inspect.signature(function).parameters.values()
    return [[each.name, each.kind.name, default(each.default)] for each in found]


def members(kind):
    """A class's public methods with their parameters, and its other public attributes."""
    own = [base for base in kind.__mro__ if base.__module__.startswith("fedpriv")]
    names = {name for base in own for name in vars(base)}
    names |= {name for base in own for name in vars(base).get("__annotations__", ())}
    if not dataclasses.is_dataclass(kind) and not issubclass(kind, pydantic.BaseModel):
        sources = (inspect.getsource(b.__init__) for b in own if "__init__" in vars(b))
        names |= {name for source in sources for name in re.findall(r"self\.(\w+)", source)}
    found = {}
    for name in sorted(n for n in names if not n.startswith(("_", "model_"))):
        value = inspect.getattr_static(kind, name, None)
        is_method = inspect.isroutine(value) and not isinstance(value, cached_property)
        found[name] = parameters(getattr(kind, name)) if is_method else None
    return found


def describe(thing):
    if isinstance(thing, type) and issubclass(thing, pydantic.BaseModel):
        thing.model_rebuild()  # until then, its signature is only **data
    if isinstance(thing, type) and thing.__module__.startswith("fedpriv"):
        buildable = not issubclass(thing, Exception) or "__init__" in vars(thing)
        return {"call": parameters(thing) if buildable else [], "members": members(thing)}
    return {"call": parameters(thing)} if inspect.isfunction(inspect.unwrap(thing)) else {}


def breaks(before, now):
    """Why a call that fitted the parameters `before` may not fit those of `now`."""
    current = {name: (place, kind, default) for place, (name, kind, default) in enumerate(now)}
    found = []
    for place, (name, kind, default) in enumerate(before):
        if name not in current:
            found.append(f"{name} is gone")
        elif kind not in ("KEYWORD_ONLY", "VAR_KEYWORD") and current[name][:2] != (place, kind):
            found.append(f"{name} has moved")
        elif default is not None and current[name][2] != default:
            found.append(f"{name} has another default")
    known = {name for name, _, _ in before}
    for name, (_, kind, default) in current.items():
        if name not in known and default is None and not kind.startswith("VAR_"):
            found.append(f"{name} is newly required")
    return found


def flags():
    commands = typer.main.get_command(app).commands
    return {name: [o for each in c.params for o in each.opts] for name, c in commands.items()}


@pytest.mark.parametrize("module", sorted({path.partition(":")[0] for path in RELEASED["python"]}))
def test_released_names_keep_their_signatures(module):
    found = []
    for path, before in RELEASED["python"].items():
        if path.partition(":")[0] != module:
            continue
        now = describe(resolve(path))
        if "call" in before:
            found += [f"{path}: {each}" for each in breaks(before["call"], now["call"])]
        for name, taken in before.get("members", {}).items():
            if name not in now["members"]:
                found.append(f"{path}.{name} is gone")
            elif taken is not None:
                found += [f"{path}.{name}: {each}" for each in breaks(taken, now["members"][name])]
    assert found == []


@pytest.mark.parametrize(
    ("changed", "fits"),
    [
        (lambda a, b=1, *, c=2, d=None: 0, True),
        (lambda a, b=1, c=2: 0, True),
        (lambda b, a=1, *, c=2: 0, False),
        (lambda a, b=2, *, c=2: 0, False),
        (lambda a, b=1: 0, False),
        (lambda a, b=1, *, c=2, d: 0, False),
    ],
)
def test_the_check_tells_a_break_from_an_addition(changed, fits):
    assert (not breaks(parameters(lambda a, b=1, *, c=2: 0), parameters(changed))) == fits


def test_a_new_keyword_may_stand_before_the_other_keywords():
    before = parameters(lambda *, a, **rest: 0)
    assert not breaks(before, parameters(lambda *, a, b=1, **rest: 0))
    assert breaks(before, parameters(lambda *, a, b=1: 0)) == ["rest is gone"]


def test_released_commands_keep_their_flags():
    now = flags()
    lost = {name: set(given) - set(now[name]) for name, given in RELEASED["commands"].items()}
    assert not any(lost.values()), lost


def test_the_manual_lists_every_released_name():
    words = set(re.findall(r"[\w.]+", (HERE.parents[1] / "docs/api.md").read_text()))
    words |= {word.rpartition(".")[2] for word in words}
    assert {path.partition(":")[2] for path in RELEASED["python"]} - words == set()


def test_an_earlier_module_name_gives_the_present_module():
    for earlier, present in MOVED.items():
        modules = [importlib.import_module(f"fedpriv.{name}") for name in (earlier, present)]
        assert modules[0] is modules[1]
        assert modules[0].__spec__.name == f"fedpriv.{present}"
