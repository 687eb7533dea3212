"""Checksums of a run's finished parts, so that a resumed run does again what has been damaged.

A part is an attack or the whole run. Its record is the file whose presence says that it is
finished: the attack's JSON file in the checkpoint, or `results.json`.
"""

import json
import logging
from collections.abc import Iterable
from pathlib import Path

from fedpriv.errors import InputError
from fedpriv.results import FORMAT, AttackResult, load_results
from fedpriv.storage import checksum_of_file, write_atomically
from fedpriv.utility.comparison import REPLICATES

_RESULTS, _MODEL = "results.json", "model.safetensors"
_ATTACK_RECORDS, _CHECKSUMS = "checkpoint/attacks", "checkpoint/checksums"

_log = logging.getLogger(__name__)


def write_checksums(folder: Path, record: Path, attacks: Iterable[AttackResult]) -> None:
    """Call this once the record is written. It covers the record, and the files that it names."""
    names = [name for attack in attacks for name in attack.files.values()]
    names += [_MODEL] if record == folder / _RESULTS else []
    names += [REPLICATES] if record == folder / _RESULTS and (folder / REPLICATES).exists() else []
    names += [record.relative_to(folder).as_posix()]
    found = {name: checksum_of_file(folder / name) for name in names}
    write_atomically(_checksums_path(folder, record), json.dumps(found))


def discard_damaged(folder: Path, *, has_checksums: bool) -> None:
    """Remove the record of each part that is not intact, so that the part counts as unfinished.

    `has_checksums` is false for a run that an earlier release began.
    """
    for record in (folder / _RESULTS, *sorted((folder / _ATTACK_RECORDS).glob("*.json"))):
        if not record.exists():
            continue
        stored = _checksums_path(folder, record)
        if has_checksums and not stored.exists():
            _discard(record)  # the run was stopped between writing the two
        elif damaged := _damaged(folder, record, stored):
            fault = "damaged" if damaged.exists() else "gone"
            part = "the results are" if record == folder / _RESULTS else f"{record.stem} is"
            _log.warning("Warning: %s is %s, so %s worked out again.", damaged, fault, part)
            _discard(record)


def discard_results(folder: Path) -> None:
    """Make the run count as unfinished."""
    if (folder / _RESULTS).exists():
        _discard(folder / _RESULTS)


def discard_attack(folder: Path, record: Path) -> list[Path]:
    """Make an attack count as not run, and return the folders of the files that it had written."""
    ids = {each["id"] for each in json.loads(record.read_bytes())}
    record.unlink()
    _checksums_path(folder, record).unlink(missing_ok=True)
    return [path for path in (folder / "attacks").glob("*") if path.name in ids]


def _checksums_path(folder: Path, record: Path) -> Path:
    name = record.name if record == folder / _RESULTS else f"attack-{record.name}"
    return folder / _CHECKSUMS / name


def _damaged(folder: Path, record: Path, stored: Path) -> Path | None:
    if not stored.exists():
        return None if _is_readable(folder, record) else record
    try:
        expected = dict(json.loads(stored.read_bytes()))
        wrong = [name for name in expected if checksum_of_file(folder / name) != expected[name]]
    except (ValueError, TypeError):
        return stored
    if record.relative_to(folder).as_posix() not in expected:
        return stored
    return folder / wrong[0] if wrong else None


def _is_readable(folder: Path, record: Path) -> bool:
    """All that can be checked without a checksum."""
    try:
        content = json.loads(record.read_bytes())
        if record != folder / _RESULTS:
            return bool([AttackResult.model_validate(each) for each in content])
        # A later release's results are left for `load_results` to refuse.
        return content["format"] != FORMAT or bool(load_results(folder))
    except (ValueError, KeyError, TypeError, InputError):
        return False


def _discard(record: Path) -> None:
    """It is set aside, since what looks like damage may be its owner's own edits."""
    record.replace(record.with_name(f"{record.name}.old"))
