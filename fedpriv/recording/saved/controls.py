"""Keep the undefended trainings of positive controls, so that the next attack needs none."""

import hashlib
import logging
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock

from fedpriv.federation.experiment import Experiment
from fedpriv.recording.capture import Capture
from fedpriv.recording.run import RecordedRun
from fedpriv.recording.saved.index import INDEX, DamagedError, Origin
from fedpriv.recording.saved.training import SavedTraining, save_training
from fedpriv.recording.views import Recording

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SavedControls:
    """Trainings of one undefended experiment, which differ in what was recorded of them."""

    folder: Path
    origin: Origin
    captures: Sequence[Capture] = ()
    """What later attacks may watch of the defended run."""

    def captures_on(self, control: Experiment) -> list[Capture]:
        return [replace(each, revealed=control.aggregator.reveals) for each in self.captures]

    def find(self, control: Experiment, captures: Sequence[Capture]) -> Recording | None:
        for index in sorted(self.folder.glob(f"control-*/{INDEX}")):
            try:
                saved = SavedTraining(index.parent, control, self.origin)
                if saved.coverage.covers(captures):
                    return saved.recording(captures)
            except DamagedError as error:
                _log.warning("Warning: %s, so that control is not used.", error.fault)
        return None

    def keep(self, run: RecordedRun, recording: Recording) -> None:
        """Where the folder cannot be written, the control serves this run alone."""
        names = "\n".join(sorted({each.name for each in run.captures}))
        folder = self.folder / f"control-{hashlib.sha256(names.encode()).hexdigest()[:8]}"
        try:
            with FileLock(self.folder / ".control.lock"):
                try:
                    save_training(folder, run, recording, self.origin)
                except OSError:
                    shutil.rmtree(folder, ignore_errors=True)
                    raise
        except OSError as error:
            _log.warning(
                "Warning: the control cannot be kept in %s (%s), so the next attack that needs it "
                "trains it again.",
                self.folder,
                error.strerror,
            )
