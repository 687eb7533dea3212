"""A run's folder: one run at a time, never overwritten, and resumed only with the same training."""

import errno
import logging
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from fedpriv.errors import InputError, RunError
from fedpriv.experiments.amendments import amend
from fedpriv.experiments.checksums import discard_damaged
from fedpriv.experiments.inputs import Inputs, changes, read_inputs, write_inputs
from fedpriv.experiments.stored_split import AMENDED
from fedpriv.recording.saved.setup import RECORDING
from fedpriv.scenario import dump_scenario, load_scenario
from fedpriv.storage import write_atomically

CHECKPOINT = "checkpoint"
INPUTS, STATE = "inputs.json", "state.safetensors"
"""Files in the checkpoint's folder."""
RECORD = "recording.enabled"
"""The key that `--record` sets."""
_RUNS = Path("runs")
_OUTPUTS = ("results.json", "report.html", "model.safetensors", "tensorboard", "sweep.csv")
_LOCK_SECONDS = 1  # time for the workers of a killed run to let go

_log = logging.getLogger(__name__)


def default_folder(name: str, *, resume: bool = False) -> Path:
    """A new folder under `runs/` or, to resume, the newest one of that name."""
    stem = re.sub(r"[^\w-]+", "_", name)[:80]
    pattern = re.compile(rf"{re.escape(stem)}-\d{{8}}-\d{{6}}(-\d+)?")
    if resume and (found := [p for p in _RUNS.glob(f"{stem}-*") if pattern.fullmatch(p.name)]):
        return max(found)
    base = f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}"
    paths = (_RUNS / (f"{base}-{number}" if number > 1 else base) for number in count(1))
    return next(path for path in paths if not path.exists())


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the folder against other runs, and explain a disk that fails meanwhile."""
    lock = FileLock(folder / ".lock", timeout=_LOCK_SECONDS)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(
            f"--out: another run is using {folder}. Wait for it, or name another folder."
        ) from None
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise _disk_error(folder, error) from error
        raise InputError(
            f"--out: cannot write to {folder} ({error.strerror}). Name another folder."
        ) from None
    try:
        yield
    except OSError as error:
        raise _disk_error(folder, error) from error
    finally:
        lock.release()


def _disk_error(folder: Path, error: OSError) -> RunError:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return RunError(
            f"The disk is full, so {folder} cannot be written. The last checkpoint is intact: "
            "free some space, and continue with --resume."
        )
    return RunError(f"{error}. The last checkpoint in {folder} is intact; continue with --resume.")


def begin(folder: Path, scenario_text: str, inputs: Inputs, *, resume: bool) -> None:
    """Record a new run's inputs, or check a resumed run's against those recorded.

    Whatever a resumed run had finished, but is damaged or outdated, then counts as still to do.
    """
    record, scenario = folder / CHECKPOINT / INPUTS, folder / "scenario.yaml"
    if record.exists() or any((record.parent / name).exists() for name in (STATE, "attacks")):
        if not resume:
            raise InputError(
                f"--out: {folder} already holds a run. Add --resume to continue it, "
                "or name another folder."
            )
        before, has_checksums = read_inputs(record)
        if found := changes(before, inputs):
            raise InputError(
                f"--resume: the run in {folder} began with other inputs: "
                f"{'; '.join(found[:5])}. Undo that, or start afresh in another folder."
            )
        discard_damaged(folder, has_checksums=has_checksums)
        is_amended = amend(folder, before, inputs)
        if scenario.exists() and not _describes(scenario, scenario_text):
            if not is_amended:
                _log.warning(
                    "Warning: %s is not this run's scenario, so it is rewritten.", scenario
                )
            scenario.replace(folder / "scenario.yaml.old")
        # A run that was killed leaves its copies' files behind.
        shutil.rmtree(folder / CHECKPOINT / "scratch", ignore_errors=True)
    else:
        taken = [name for name in _OUTPUTS if (folder / name).exists()]
        if scenario.exists() and scenario.read_bytes() != scenario_text.encode():
            taken.append(scenario.name)
        if inputs["scenario"].get(RECORD) and (folder / RECORDING).exists():
            taken.append(RECORDING)
        if taken:
            raise InputError(
                f"--out: {folder} already holds {taken[0]}, which a run would overwrite. "
                "Name another folder."
            )
        write_inputs(record, inputs)
    if not scenario.exists():
        write_atomically(scenario, scenario_text)


def is_recorded(folder: Path) -> bool:
    """Whether the run in this folder keeps a recording, which it then goes on doing."""
    for name in (INPUTS, AMENDED):
        with suppress(InputError):
            if read_inputs(folder / CHECKPOINT / name)[0]["scenario"].get(RECORD):
                return True
    return False


def start_again(folder: Path, reason: str) -> None:
    """Discard an unfinished run's rounds, and the attacks on them."""
    _log.warning("Warning: %s, so training starts again from the first round.", reason)
    for record in (folder / CHECKPOINT / "attacks").glob("*.json"):
        record.unlink()
    shutil.rmtree(folder / CHECKPOINT / "clients", ignore_errors=True)
    (folder / CHECKPOINT / STATE).unlink()


def _describes(stored: Path, scenario_text: str) -> bool:
    """The report shows the stored scenario. An earlier release wrote the same one in fewer keys."""
    if stored.read_bytes() == scenario_text.encode():
        return True
    try:
        return dump_scenario(load_scenario(stored)) == scenario_text
    except InputError:
        return False


def set_damage_aside(folder: Path) -> None:
    """Do that much of `begin` for a run that may be finished, and so may never be opened."""
    if (folder / "results.json").exists():
        with locked(folder):
            _, has_checksums = read_inputs(folder / CHECKPOINT / INPUTS)
            discard_damaged(folder, has_checksums=has_checksums)


def tidy(folder: Path) -> None:
    """Delete what only an unfinished run needs. The logs hold raw uploads, and can be large."""
    for name in ("tapes", "clients", "scratch"):
        shutil.rmtree(folder / CHECKPOINT / name, ignore_errors=True)
