"""What a run was started from, so that a resumed run can name what has changed."""

import hashlib
import json
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import fedpriv
from fedpriv.errors import InputError
from fedpriv.experiments.digests import (
    attack_digest,
    base_of,
    code_digests,
    code_in,
    is_same_code,
    is_training_key,
    keys_of,
)
from fedpriv.experiments.from_scenario import PreparedRun
from fedpriv.experiments.stored_split import split_digest
from fedpriv.storage import checksum, write_atomically
from fedpriv.usercode import sources

Inputs = dict[str, dict[str, Any]]
_PARTS = ("scenario", "data", "files", "made_by")


def inputs_of(prepared: PreparedRun) -> Inputs:
    scenario, dataset, split = (
        prepared.scenario,
        prepared.experiment.dataset,
        prepared.experiment.split,
    )
    keys = keys_of(scenario)
    code = code_in(keys)
    files = {file: text for spec in code.values() for file, text in sources(spec).items()}
    attack_files, training_files = (
        {
            str(file)
            for key, spec in code.items()
            if is_training_key(key) == kind
            for file in sources(spec)
        }
        for kind in (False, True)
    )
    # A recording has the starting weights, so their file may be gone.
    if (weights := scenario.model.weights) and Path(weights).is_file():
        files[Path(weights)] = Path(weights).read_bytes()
    return {
        "scenario": keys,
        "data": {"records": dataset.sha256, "split": split_digest(dataset, split)}
        | base_of(prepared.experiment.network),
        "files": {str(file): hashlib.sha256(text).hexdigest() for file, text in files.items()},
        "made_by": {"fedpriv": fedpriv.__version__},
        "attacks": {each.loaded.id: attack_digest(each) for each in prepared.attacks},
        # For each, whether the training's code is in it too.
        "attack_files": {file: file in training_files for file in sorted(attack_files)},
        "code": code_digests(scenario),
        "reserve": asdict(prepared.reserve),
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
    if "base" in data:
        was, is_now = (each["data"].get("base", "none") for each in (before, now))
        found.append(f"the revision of model.pretrained was {was} and is now {is_now}")
    elif "records" in data:
        found.append("the data have changed")
    elif data and not found and any(not key.startswith("limits") for key in keys):
        found.append(
            "the attacks or --record now hold back other records from training, which they do "
            "not where partition.records_per_client is set"
        )
    elif data and not found:
        found.append("the data's owners, persons or split have changed")
    known = before.get("code", {})
    is_same = all(is_same_code(known.get(key, []), each) for key, each in now["code"].items())
    free = {file for file, is_shared in now["attack_files"].items() if is_same or not is_shared}
    return found + [f"{f} has changed" for f in _changed_files(before, now) if f not in free]


def differences(before: Inputs, now: Inputs) -> bool:
    """Whether any key or code differs, the attacks' included."""
    return bool(_differing(before, now, "scenario") or _changed_files(before, now))


def _differing(before: Inputs, now: Inputs, part: str) -> list[str]:
    names = {**before[part], **now[part]}
    return [name for name in names if before[part].get(name) != now[part].get(name)]


def _changed_files(before: Inputs, now: Inputs) -> list[str]:
    shared = before["files"].keys() & now["files"].keys()
    return [file for file in _differing(before, now, "files") if file in shared]
