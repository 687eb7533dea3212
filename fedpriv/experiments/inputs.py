"""What a run was started from, so that a resumed run can name what has changed."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import fedpriv
from fedpriv.errors import InputError
from fedpriv.experiments.from_scenario import PreparedRun
from fedpriv.experiments.stored_split import split_digest
from fedpriv.judge.attacks.prepared import PreparedAttack
from fedpriv.scenario import Scenario
from fedpriv.scenario.paths import CODE_KEYS
from fedpriv.storage import checksum, write_atomically
from fedpriv.usercode import sources

Inputs = dict[str, dict[str, Any]]
_PARTS = ("scenario", "data", "files", "made_by")
_AFTER_TRAINING = ("attacks", "limits", "recording")


def inputs_of(prepared: PreparedRun) -> Inputs:
    scenario, dataset, split = (
        prepared.scenario,
        prepared.experiment.dataset,
        prepared.experiment.split,
    )
    keys = keys_of(scenario)
    files = {file: text for spec in _code(keys).values() for file, text in sources(spec).items()}
    trains_with = {
        f for key, spec in _code(keys).items() if is_training_key(key) for f in sources(spec)
    }
    attack_files = sorted(map(str, files.keys() - trains_with))
    # A recording has the starting weights, so their file may be gone.
    if (weights := scenario.model.weights) and Path(weights).is_file():
        files[Path(weights)] = Path(weights).read_bytes()
    return {
        "scenario": keys,
        "data": {"records": dataset.sha256, "split": split_digest(dataset, split)},
        "files": {str(file): hashlib.sha256(text).hexdigest() for file, text in files.items()},
        "made_by": {"fedpriv": fedpriv.__version__},
        "attacks": {each.loaded.id: attack_digest(each) for each in prepared.attacks},
        "attack_files": dict.fromkeys(attack_files, True),
        "reserve": asdict(prepared.reserve),
    }


def keys_of(scenario: Scenario) -> dict[str, Any]:
    """Keys left at their defaults are not listed, so a later release may add keys freely."""
    return dict(_flattened(scenario.model_dump(mode="json", exclude_defaults=True)))


def is_training_key(key: str) -> bool:
    """Whether a dotted key can change the training, once the split is given."""
    return key.partition(".")[0] not in _AFTER_TRAINING


def code_digest(spec: str) -> str:
    """Of a loaded factory's name and text, wherever its files lie."""
    texts = sorted(hashlib.sha256(text).hexdigest() for text in sources(spec).values())
    return digest_of([spec.rpartition(":")[2], texts] if texts else spec)


def code_digests(scenario: Scenario) -> dict[str, str]:
    """By key: the user's code that a recording's experiment is built with."""
    return {
        key: code_digest(spec)
        for key, spec in _code(keys_of(scenario)).items()
        if is_training_key(key)
        and key not in ("data.factory", "data.frame")
        and not key.startswith("sweep.")
    }


def attack_digest(attack: PreparedAttack) -> str:
    """Equal for attacks that give equal results on one training."""
    loaded = attack.loaded
    config = loaded.config.model_dump(mode="json", exclude_defaults=True)
    return digest_of([loaded.id, config, code_digest(loaded.config.factory or "")])


def digest_of(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _code(keys: dict[str, Any]) -> dict[str, str]:
    return {
        key: str(value)
        for key, value in keys.items()
        if (key.endswith(".factory") or CODE_KEYS.fullmatch(key)) and ":" in str(value)
    }


def write_inputs(path: Path, inputs: Inputs) -> None:
    write_atomically(path, json.dumps({**inputs, "checksum": _checksum_of(inputs)}, indent=2))


def read_inputs(path: Path) -> tuple[Inputs, bool]:
    """The recorded inputs, and whether they had a checksum, which an earlier release's have not."""
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
        inputs = json.loads(path.read_bytes())
        stored = inputs.pop("checksum", None)
        is_whole = all(isinstance(part, dict) for part in inputs.values())
        if is_whole and inputs.keys() >= set(_PARTS) and stored in (None, _checksum_of(inputs)):
            return inputs, stored is not None
    raise InputError(
        f"--resume: {path} is {'damaged' if path.exists() else 'gone'}, so the run's inputs cannot "
        f"be checked. Delete {path.parent.parent} to start afresh, or name another folder."
    )


def _checksum_of(inputs: Inputs) -> int:
    return checksum(json.dumps(inputs).encode())


def changes(before: Inputs, now: Inputs) -> list[str]:
    """Those that affect the training, in words."""

    def value(source: Inputs, key: str) -> str:
        return repr(source["scenario"][key]) if key in source["scenario"] else "the default"

    keys, data = _differing(before, now, "scenario"), _differing(before, now, "data")
    found = [
        f"{key} was {value(before, key)} and is now {value(now, key)}"
        for key in filter(is_training_key, keys)
    ]
    if "records" in data:
        found.append("the data have changed")
    elif data and not found and any(not key.startswith("limits") for key in keys):
        found.append(
            "the attacks or --record now hold back other records from training, which they do "
            "not where partition.records_per_client is set"
        )
    elif data and not found:
        found.append("the data's owners, persons or split have changed")
    files = _changed_files(before, now)
    return found + [f"{file} has changed" for file in files if file not in now["attack_files"]]


def differences(before: Inputs, now: Inputs) -> bool:
    """Whether any key or code differs, the attacks' included."""
    return bool(_differing(before, now, "scenario") or _changed_files(before, now))


def _differing(before: Inputs, now: Inputs, part: str) -> list[str]:
    names = {**before[part], **now[part]}
    return [name for name in names if before[part].get(name) != now[part].get(name)]


def _changed_files(before: Inputs, now: Inputs) -> list[str]:
    shared = before["files"].keys() & now["files"].keys()
    return [file for file in _differing(before, now, "files") if file in shared]


def _flattened(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    nested = isinstance(value, list) and any(isinstance(item, dict) for item in value)
    if not nested and not (isinstance(value, dict) and value):
        yield key, value
        return
    for name, item in enumerate(value) if nested else value.items():
        yield from _flattened(item, f"{key}.{name}" if key else str(name))
