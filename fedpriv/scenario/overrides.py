"""Overrides: mappings merge, lists replace and null deletes."""

from collections.abc import Iterable, Mapping
from typing import Any

from fedpriv.scenario import schema
from fedpriv.scenario.errors import Mistake, shown
from fedpriv.scenario.keys.data import PERSON_KEYS
from fedpriv.scenario.objects import spelled_out
from fedpriv.scenario.paths import split_site_key
from fedpriv.scenario.reading import MAX_DEPTH, parse
from fedpriv.scenario.shape import Key, child, holds, is_open, section_of
from fedpriv.scenario.values import plain

Overrides = Iterable[str | tuple[str, Any]] | Mapping[str, Any]

_SITES = ("data", "clients")
_CHOICE = ("name", "factory")
_NOISE = ("noise_multiplier", "target_epsilon")
EXCLUSIVE: dict[type | None, tuple[str, ...]] = {
    schema.DataConfig: ("name", "path", "frame", "clients", "factory"),
    schema.ModelConfig: (*_CHOICE, "pretrained"),
    schema.TrainingConfig: ("epochs", "steps"),
    schema.StrategyConfig: _CHOICE,
    schema.DpSgdConfig: _NOISE,
    schema.ClientDpConfig: _NOISE,
    schema.AttackConfig: _CHOICE,
}
_READING = tuple(
    set(schema.DataConfig.model_fields) - {*EXCLUSIVE[schema.DataConfig], "test_fraction", "task"}
)
"""The keys that say how one particular source is read."""
_APPLIES_WITH: dict[type | None, dict[str, tuple[str, tuple[str | None, ...]]]] = {
    schema.PartitionConfig: {"alpha": ("kind", ("dirichlet",)), "labels": ("kind", ("by_label",))},
    schema.ModelConfig: {
        "hidden": ("name", ("mlp",)),
        "lora": ("train", ("lora",)),
        "dropout": ("train", ("all", "lora", None)),
    },
    schema.TrainingConfig: {"momentum": ("optimizer", ("sgd", None))},
    schema.StrategyConfig: {
        "schedule": ("name", ("dssgd",)),
        "download_fraction": ("name", ("dssgd",)),
    },
    schema.SelectiveConfig: {
        "epsilon_per_parameter": ("select", ("sparse_vector",)),
        "threshold": ("select", ("sparse_vector", "threshold")),
    },
}


def read_overrides(overrides: Overrides) -> list[tuple[str, Any]]:
    """Dotted keys with their values, from `KEY=VALUE` texts, pairs or a mapping."""
    if isinstance(overrides, Mapping):
        return [(str(key), value) for key, value in overrides.items()]
    listed = [overrides] if isinstance(overrides, str) else overrides
    return [_read_text(each) if isinstance(each, str) else each for each in listed]


def _read_text(text: str) -> tuple[str, Any]:
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals and value):
        raise Mistake(
            f"--set {shown(text)} needs a key and a value. Write KEY=VALUE, as in rounds=5, "
            "or KEY=null to delete a key."
        )
    try:
        return key, parse(value).value
    except Mistake as mistake:
        raise Mistake(f"--set {key[:200]}: {mistake}") from None


class Editor:
    """Applies overrides to a document in place, and remembers which keys they gave."""

    def __init__(self, document: dict[str, Any]) -> None:
        self._document = document
        self._given: set[Key] = set()

    def apply(self, key: str, value: Any) -> None:
        parts = key.split(".")
        if not all(parts) or len(parts) > MAX_DEPTH:
            raise Mistake(f"{shown(key)} is not a dotted key. Write it as in training.epochs.")
        self._merge(self._document, plain({key: value}), schema.Scenario, ())

    def gave(self, key: Key) -> bool:
        return any(key[:length] in self._given for length in range(1, len(key) + 1))

    def _merge(
        self, target: dict[str, Any], changes: dict[str, Any], annotation: Any, key: Key
    ) -> None:
        section, before = section_of(annotation), dict(target)
        named = set()
        for name, value in changes.items():
            head, dot, rest = name.partition(".")
            if dot and (section or _nests(key, head)):
                name, value = head, {rest: value}
            elif dot and name not in target:
                name, value = _within_sites(key, name, value)
            if section and not is_open(section) and name not in (*section.model_fields, *target):
                # Left for the schema to refuse: deleting a misspelt key switches nothing off.
                target[name] = value
                self._given.add((*key, name))
                continue
            if value is None and ((_in_variant(key) and name != "grid") or _maps_values(key)):
                target[name] = None
                continue
            self._set(target, name, value, child(annotation, name), (*key, name))
            if target.get(name) is not None:
                named.add(name)
        group = EXCLUSIVE.get(section, ())
        if named.intersection(group):
            for rival in set(group) - named:
                target.pop(rival, None)
        for name in _stale(section, before, target):
            self._forget(target, name, (*key, name))

    def _set(self, parent: Any, name: str | int, value: Any, annotation: Any, key: Key) -> None:
        old = parent.get(name) if isinstance(parent, dict) else parent[name]
        old, value = spelled_out(old, annotation), spelled_out(value, annotation)
        if value is None:
            parent[name] = None
            del parent[name]
        elif not isinstance(value, dict):
            parent[name] = value
            self._given.add(key)
        elif value and _edits_items(old, value, annotation):
            parent[name] = old if isinstance(old, list) else []
            self._edit_items(parent[name], value, child(annotation, 0), key)
        else:
            if key[:-1] == _SITES and isinstance(old, str):
                old = {"path": old}
                if key in self._given:
                    self._given.add((*key, "path"))
            parent[name] = old if isinstance(old, dict) else {}
            self._merge(parent[name], value, annotation, key)
            if value and not parent[name] and old is None:
                del parent[name]

    def _edit_items(
        self, items: list[Any], changes: dict[str, Any], annotation: Any, key: Key
    ) -> None:
        for name, value in changes.items():
            head, _, rest = name.partition(".")
            index = int(head) if head.isdecimal() and len(head) < 9 else -1
            appends = index == len(items) and value is not None
            if not (0 <= index < len(items) or appends):
                raise Mistake(
                    f"no such item in a list of {len(items)}. Number items from 0, use "
                    f"{len(items)} to add one, or give the whole list in [brackets].",
                    (*key, head),
                )
            if appends:
                items.append(None)
            self._set(items, index, {rest: value} if rest else value, annotation, (*key, index))

    def _forget(self, parent: dict[str, Any], name: str, key: Key) -> None:
        """Remove what the document itself had under a key, and keep what overrides gave."""
        if name not in parent or self.gave(key):
            return
        if isinstance(parent[name], dict):
            for inner in list(parent[name]):
                self._forget(parent[name], inner, (*key, inner))
            if parent[name]:
                return
        del parent[name]


def _edits_items(old: Any, changes: dict[str, Any], annotation: Any) -> bool:
    """Where a key takes a list or a mapping, only numbered changes to a list edit its items."""
    if holds(annotation, dict):
        return isinstance(old, list) and all(key.partition(".")[0].isdecimal() for key in changes)
    return isinstance(old, list) or holds(annotation, list)


def _in_variant(key: Key) -> bool:
    """A variant holds overrides itself, so a null in it is kept until the sweep applies it."""
    return key[:2] == ("sweep", "variants") and len(key) > 2 and key[3:4] != ("grid",)


def _nests(key: Key, head: str) -> bool:
    """Whether a dot goes one level down in a mapping whose own keys may hold dots."""
    in_variant = _in_variant(key) and len(key) == 3 and head == "grid"
    is_option = "options" in key or key[0] == "attacks"
    return in_variant or key == ("sweep", "variants") or (is_option and key[0] != "sweep")


def _maps_values(key: Key) -> bool:
    """Whether this is one column's entry in `values`, where null stands for a missing value."""
    return key[:-1] == ("data", "values") or (key[:2] == _SITES and key[3:-1] == ("values",))


def _within_sites(key: Key, name: str, value: Any) -> tuple[str, Any]:
    """Divide a dotted key that goes on past the name of a site or a column."""
    head, rest = name, ""
    if key == _SITES:
        head, rest = split_site_key(name)
    elif isinstance(value, dict):
        pass
    elif key[:2] == _SITES and key[3:] == ("convert",):
        head, _, rest = name.rpartition(".")
    elif _maps_values((*key, name)):
        head, _, rest = name.partition(".")
    return (head, {rest: value}) if rest else (name, value)


def _has_own_options(section: type | None) -> bool:
    """Whether its `options` belong to one strategy or defence, and so go when that is replaced."""
    fields = getattr(section, "model_fields", ())
    return "options" in fields and section is not schema.AggregatorConfig


def _stale(section: type | None, before: dict[str, Any], after: dict[str, Any]) -> list[str]:
    """The keys that applied only to a value that has just been replaced."""

    def changed(*names: str) -> bool:
        return any(before.get(name) != after.get(name) for name in names)

    stale = [
        name
        for name, (selector, values) in _APPLIES_WITH.get(section, {}).items()
        if changed(selector) and after.get(selector) not in values
    ]
    if section is schema.DataConfig:
        if changed(*_CHOICE) and any(name in after for name in _CHOICE):
            stale += _READING
        if changed("person") and "person" not in after:
            stale += PERSON_KEYS
        if changed("path", "frame") and not {"path", "frame"}.intersection(after):
            stale.append("test")
    elif section is schema.ModelConfig and changed("pretrained"):
        stale.append("revision")
        if "pretrained" not in after:
            stale += ["train", "lora", "dropout", "image_size"]
    elif section is schema.AttackConfig and changed(*_CHOICE):
        stale += [
            "method",
            *(name for name in before if name not in schema.AttackConfig.model_fields),
        ]
    elif _has_own_options(section) and changed(*_CHOICE):
        stale.append("options")
    return stale
