"""Where a scenario takes objects from Python."""

import sys
from typing import Any

from pydantic import BaseModel

from fedpriv.scenario.errors import Mistake
from fedpriv.scenario.keys.attacks import AttackConfig
from fedpriv.scenario.keys.data import DataConfig, SiteConfig
from fedpriv.scenario.paths import CODE_KEYS, is_table_key
from fedpriv.scenario.shape import Key, child, dotted, section_of
from fedpriv.usercode.objects import PythonObject, capture, is_code, names_object, recall


def spelled_out(value: Any, annotation: Any) -> Any:
    """An object that stands for a whole section, as that section: `model: net` is its factory."""
    section = section_of(annotation)
    if section is SiteConfig and isinstance(value, dict) and "frame" in value:
        return {"path" if name == "frame" else name: each for name, each in value.items()}
    if isinstance(value, str) and names_object(value) and section not in (None, SiteConfig):
        value = recall(value) if type(value) is str else value
        is_frame = isinstance(value, PythonObject) and value.is_frame
        value = {"frame" if is_frame and section is DataConfig else "factory": value}
    if section is AttackConfig and isinstance(value, dict):
        return _settings_of_attack(value.get("factory")) | value
    return value


def _settings_of_attack(factory: Any) -> dict[str, Any]:
    """An attack that is built already knows its observer, method and options."""
    if not isinstance(factory, PythonObject) or is_code(factory.value):
        return {}
    attack, options = factory.value, getattr(factory.value, "options", None)
    own = {name: getattr(attack, name) for name in ("observer", "method") if hasattr(attack, name)}
    if isinstance(options, BaseModel):
        own |= options.model_dump(mode="json", exclude_defaults=True)
    return {name: value for name, value in own.items() if value is not None}


def with_objects(value: Any, annotation: Any, key: Key = ()) -> Any:
    """The document with each object as it is now, and under a key that takes one."""
    value = spelled_out(value, annotation)
    if isinstance(value, dict):
        return {
            name: with_objects(each, child(annotation, name), (*key, name))
            for name, each in value.items()
        }
    if isinstance(value, list):
        item = child(annotation, 0)
        return [with_objects(each, item, (*key, at)) for at, each in enumerate(value)]
    if isinstance(value, PythonObject):
        _check_place(value, key)
        return value.as_it_is_now()
    if not isinstance(value, str):
        return value
    # A worker's `__main__` is not the script's or the notebook's, so the object has to travel.
    module, _, name = value.partition(":")
    is_in_main = module == "__main__" and hasattr(sys.modules[module], name)
    if is_in_main and CODE_KEYS.fullmatch(dotted(key)):
        return capture(getattr(sys.modules[module], name))
    return recall(value) if names_object(value) else value


def _check_place(value: PythonObject, key: Key) -> None:
    """A sweep's values are checked once they are applied to a run."""
    name = value.partition(":")[2]
    if key[:1] == ("sweep",) or (value.is_frame and is_table_key(key)):
        return
    if is_table_key(key):
        raise Mistake(f"a {name} is no table. Pass a pandas DataFrame, or a file's path.", key)
    if key == ("attacks",):
        raise Mistake(f"this is a list. Write [{name}].", key)
    if not CODE_KEYS.fullmatch(dotted(key)):
        raise Mistake(
            f"a {name} cannot be written in YAML, and this key takes no object. "
            "Use text or a number.",
            key,
        )
    if value.is_frame:
        raise Mistake("this key takes code. Give a DataFrame as data.frame.", key)
