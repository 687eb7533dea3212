"""Tell whether two scenarios train alike, and whether two attacks or factories are the same."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fedpriv.judge.attacks.prepared import PreparedAttack
from fedpriv.models import Network
from fedpriv.scenario import Scenario
from fedpriv.scenario.paths import CODE_KEYS
from fedpriv.usercode import sources
from fedpriv.usercode.reachable import reachable_source

_AFTER_TRAINING = ("attacks", "limits", "recording")
# These only say where the base model is. `base_of` tells whether it is the same.
_WHERE_THE_BASE_IS = ("model.pretrained", "model.revision")


def keys_of(scenario: Scenario) -> dict[str, Any]:
    """Keys left at their defaults are not listed, so a later release may add keys freely."""
    return dict(_flattened(scenario.model_dump(mode="json", exclude_defaults=True)))


def is_training_key(key: str) -> bool:
    """Whether a dotted key can change the training, once the split and the base are given."""
    return key.partition(".")[0] not in _AFTER_TRAINING and key not in _WHERE_THE_BASE_IS


def base_of(network: Network) -> dict[str, str]:
    """The revision of its pretrained base, if it has one."""
    return {"base": network.pretrained.source.revision} if network.pretrained else {}


def code_digest(spec: str) -> list[str]:
    """Two digests of a loaded factory, wherever its files lie. Either one shows the same code.

    One is of the files' text. The other leaves out what the factory does not use, but may differ
    between versions of Python.
    """
    file, _, name = spec.rpartition(":")
    if not file.endswith(".py"):
        return [_whole_digest(spec)] * 2
    whole = sources(spec)
    used = {
        path: reachable_source(text, name).encode() if path == Path(file) else text
        for path, text in whole.items()
    }
    return [
        digest_of([name, sorted(hashlib.sha256(text).hexdigest() for text in texts.values())])
        for texts in (whole, used)
    ]


def is_same_code(first: list[str], second: list[str]) -> bool:
    return any(one == other for one, other in zip(first, second, strict=False))


def code_digests(scenario: Scenario) -> dict[str, list[str]]:
    """By key: the user's code that an experiment is built with, once its records are read."""
    return {
        key: code_digest(spec)
        for key, spec in code_in(keys_of(scenario)).items()
        if is_training_key(key) and (key == "data.task" or not key.startswith(("data.", "sweep.")))
    }


def _whole_digest(spec: str) -> str:
    return digest_of([spec, [hashlib.sha256(text).hexdigest() for text in sources(spec).values()]])


def attack_digest(attack: PreparedAttack) -> str:
    """Equal for attacks that give equal results on one training."""
    loaded = attack.loaded
    config = loaded.config.model_dump(mode="json", exclude_defaults=True)
    return digest_of([loaded.id, config, _whole_digest(loaded.config.factory or "")])


def digest_of(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def code_in(keys: dict[str, Any]) -> dict[str, str]:
    """Those of the keys that name the user's code."""
    return {
        key: str(value)
        for key, value in keys.items()
        if (key.endswith(".factory") or CODE_KEYS.fullmatch(key)) and ":" in str(value)
    }


def _flattened(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    nested = isinstance(value, list) and any(isinstance(item, dict) for item in value)
    if not nested and not (isinstance(value, dict) and value):
        yield key, value
        return
    for name, item in enumerate(value) if nested else value.items():
        yield from _flattened(item, f"{key}.{name}" if key else str(name))
