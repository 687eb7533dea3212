"""What a run was started from, so that a resumed run can name what has changed."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import fedpriv
from fedpriv.errors import InputError
from fedpriv.experiments.from_scenario import PreparedRun
from fedpriv.experiments.stored_split import split_digest
from fedpriv.scenario.paths import CODE_KEYS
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
    # Keys left at their defaults are not listed, so a later release may add keys freely.
    keys = dict(_flattened(scenario.model_dump(mode="json", exclude_defaults=True)))
    files = {
        file: text
        for key, value in keys.items()
        if key.endswith(".factory") or CODE_KEYS.fullmatch(key)
        for file, text in sources(str(value)).items()
    }
    if weights := scenario.model.weights:
        files[Path(weights)] = Path(weights).read_bytes()
    return {
        "scenario": keys,
        "data": {"records": dataset.sha256, "split": split_digest(dataset, split)},
        "files": {str(file): hashlib.sha256(text).hexdigest() for file, text in files.items()},
        "made_by": {"fedpriv": fedpriv.__version__},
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
    def differing(part: str) -> list[str]:
        names = {**before[part], **now[part]}
        return [name for name in names if before[part].get(name) != now[part].get(name)]

    def value(source: Inputs, key: str) -> str:
        return repr(source["scenario"][key]) if key in source["scenario"] else "the default"

    found = [
        f"{k} was {value(before, k)} and is now {value(now, k)}" for k in differing("scenario")
    ]
    if "records" in differing("data"):
        found.append("the data have changed")
    elif differing("data") and not found:
        found.append("the data's owners, persons or split have changed")
    shared = before["files"].keys() & now["files"].keys()
    return found + [f"{file} has changed" for file in differing("files") if file in shared]


def _flattened(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    nested = isinstance(value, list) and any(isinstance(item, dict) for item in value)
    if not nested and not (isinstance(value, dict) and value):
        yield key, value
        return
    for name, item in enumerate(value) if nested else value.items():
        yield from _flattened(item, f"{key}.{name}" if key else str(name))
