"""Attack a recorded run, with the judge, controls, limits and report of `simulate`."""

import time
from pathlib import Path

from fedpriv.cores import limited_to, one_thread
from fedpriv.errors import InputError, exit_as_error
from fedpriv.experiments import run_folder
from fedpriv.experiments.recorded import FromRecording, OpenedRecording
from fedpriv.experiments.simulation import run_to_end
from fedpriv.results import Results
from fedpriv.scenario.overrides import Overrides


def attack(
    recording: str | Path | Results,
    *,
    overrides: Overrides = (),
    out: str | Path | None = None,
    resume: bool = False,
    ray: str | None = None,
    workers: int | None = None,
    progress: bool = False,
    report: bool = True,
) -> Results:
    """Do what `fedpriv attack` does, and return the results.

    `recording` is the folder of a run that `simulate` recorded, or its results. `overrides` may
    change its attacks and limits. The other arguments and the errors are those of `simulate`.
    """
    started = time.monotonic()
    source = recording.folder if isinstance(recording, Results) else Path(recording)
    with limited_to(workers), one_thread(), exit_as_error():
        opened = OpenedRecording(source, overrides)
        prepared = opened.prepared()
        name = f"attack-{prepared.scenario.name}"
        folder = Path(out) if out else run_folder.default_folder(name, resume=resume)
        if folder.resolve() in (opened.folder.resolve(), opened.folder.resolve().parent):
            raise InputError(f"--out: {folder} holds the recording. Name another folder.")
        return run_to_end(
            prepared,
            folder,
            FromRecording(opened, prepared.attacks),
            resume=resume,
            ray=ray,
            workers=workers,
            progress=progress,
            report=report,
            started=started,
        )
