"""Resume a run whose attacks, limits or recording have changed, and keep all that still holds."""

import shutil
from contextlib import suppress
from pathlib import Path

from fedpriv.errors import InputError
from fedpriv.experiments.checksums import discard_attack, discard_results
from fedpriv.experiments.inputs import Inputs, differences, read_inputs, write_inputs
from fedpriv.experiments.stored_split import AMENDED


def amend(folder: Path, began: Inputs, now: Inputs) -> bool:
    """Discard the results that `now` outdates, and say whether anything has changed.

    The inputs that the run began with stay as they are, since its checkpoint names them.
    """
    record = folder / "checkpoint" / AMENDED
    before: Inputs | None = began
    if record.exists():
        before = None
        with suppress(InputError):
            before = read_inputs(record)[0]
    if before is not None and not differences(before, now):
        return False
    discard_results(folder)
    (folder / "report.html").unlink(missing_ok=True)
    (folder / "report-shareable.html").unlink(missing_ok=True)
    # An earlier release's inputs do not tell the attacks apart, so all of them run again.
    known = (before or {}).get("attacks", {})
    for path in (folder / "checkpoint" / "attacks").glob("*.json"):
        if path.stem not in known or known[path.stem] != now["attacks"].get(path.stem):
            for files in discard_attack(folder, path):
                shutil.rmtree(files, ignore_errors=True)
    write_inputs(record, now)
    return True
