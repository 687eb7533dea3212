"""What a run takes from an earlier training, and what it leaves for later attacks."""

import logging
from collections.abc import Sequence
from pathlib import Path

from fedpriv.experiments.digests import code_digests
from fedpriv.experiments.from_scenario import PreparedRun
from fedpriv.experiments.training import Training
from fedpriv.judge.attacks.controls import Controls
from fedpriv.judge.attacks.prepared import Outcome, PreparedAttack
from fedpriv.recording import Capture, RecordedRun
from fedpriv.recording.saved.controls import SavedControls
from fedpriv.recording.saved.index import INDEX, DamagedError
from fedpriv.recording.saved.setup import RECORDING, SavedSetup, save_setup
from fedpriv.recording.saved.training import SavedTraining, save_training

TRAINING = "training"
"""The folder of the scenario's own training, in a recording."""

_log = logging.getLogger(__name__)


class Reuse:
    """By itself it keeps nothing, so the run trains all that it needs."""

    def __init__(self) -> None:
        self.captures: Sequence[Capture] = ()
        """What to record for later attacks, beside what the run's own watch."""
        self.controls = Controls()
        self.warnings: list[str] = []
        """For the run's results."""

    def training(self, captures: Sequence[Capture]) -> Training | None:
        """The run's training, if it has been done already and has all that these watch."""
        return None

    def keep(self, training: Training, run: RecordedRun) -> None:
        """Called after a new training, before any attack."""

    def outcomes(self, attack: PreparedAttack) -> list[Outcome] | None:
        """The attack's final outcomes on this training, if it has been played already."""
        return None

    def keep_outcomes(self, attack: PreparedAttack, outcomes: list[Outcome]) -> None:
        """Called once an attack's outcomes are final."""


class OwnRecording(Reuse):
    """Writes the run's recording. A resumed run takes its training from there."""

    def __init__(self, prepared: PreparedRun, run_folder: Path) -> None:
        super().__init__()
        self._prepared, self._folder = prepared, run_folder / RECORDING
        watched = [capture for attack in prepared.attacks for capture in attack.captures()]
        self.captures = [*prepared.scope, *watched]
        self.controls = Controls(SavedControls(self._folder, self.captures))

    def fault(self) -> str | None:
        """What is wrong with the recording of a finished run, if anything."""
        try:
            SavedSetup.at(self._folder).verify()
            self._load()
        except DamagedError as error:
            return error.fault
        return None

    def training(self, captures: Sequence[Capture]) -> Training | None:
        if not (self._folder / TRAINING / INDEX).exists():
            return None
        try:
            training = self._load()
        except DamagedError as error:
            _log.warning("Warning: %s, so the run is recorded again.", error.fault)
            return None
        if training:
            self._save_setup()
        return training

    def keep(self, training: Training, run: RecordedRun) -> None:
        self._save_setup()
        save_training(self._folder / TRAINING, run, training.recording, training.report())

    def _load(self) -> Training | None:
        saved = SavedTraining(self._folder / TRAINING, self._prepared.experiment)
        if not saved.coverage.covers(self.captures):
            return None
        return Training.of_report(saved.recording(self.captures), saved.report)

    def _save_setup(self) -> None:
        scenario = self._prepared.scenario
        save_setup(self._folder, scenario, self._prepared.experiment, code_digests(scenario))


def reuse_for(prepared: PreparedRun, folder: Path) -> Reuse:
    return OwnRecording(prepared, folder) if prepared.scenario.recording.enabled else Reuse()
