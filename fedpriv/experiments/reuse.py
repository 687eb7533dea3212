"""What a run takes from an earlier training, and what it leaves for later attacks."""

import hashlib
import logging
from collections.abc import Sequence
from pathlib import Path

from fedpriv.experiments.digests import base_of, code_digests, digest_of, is_training_key, keys_of
from fedpriv.experiments.from_scenario import PreparedRun
from fedpriv.experiments.stored_split import split_digest
from fedpriv.experiments.training import Training
from fedpriv.judge.attacks.controls import Controls
from fedpriv.judge.attacks.prepared import Outcome, PreparedAttack
from fedpriv.recording import Capture, RecordedRun
from fedpriv.recording.saved.controls import SavedControls
from fedpriv.recording.saved.index import INDEX, DamagedError, Origin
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
        self._code = code_digests(prepared.scenario)  # now, as a file may be edited during training
        self._origin = _origin_of(prepared, self._code)
        self.controls = Controls(SavedControls(self._folder, self._origin, self.captures))

    def fault(self) -> str | None:
        """What is wrong with the recording of a finished run, if anything."""
        try:
            setup = SavedSetup.at(self._folder)
            setup.verify()
            if set(setup.origin).isdisjoint(self._origin):
                raise DamagedError(self._folder / INDEX, "from another run")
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
        save_training(
            self._folder / TRAINING, run, training.recording, self._origin, training.report()
        )

    def _load(self) -> Training | None:
        saved = SavedTraining(self._folder / TRAINING, self._prepared.experiment, self._origin)
        if not saved.coverage.covers(self.captures):
            return None
        return Training.of_report(saved.recording(self.captures), saved.report)

    def _save_setup(self) -> None:
        scenario, experiment = self._prepared.scenario, self._prepared.experiment
        save_setup(self._folder, scenario, experiment, self._code, self._origin)


def _origin_of(prepared: PreparedRun, code: dict[str, list[str]]) -> Origin:
    """One digest for each of the two ways in which `code_digest` tells that code is the same."""
    scenario, experiment = prepared.scenario, prepared.experiment
    facts = [
        {key: value for key, value in keys_of(scenario).items() if is_training_key(key)},
        experiment.dataset.sha256,
        split_digest(experiment.dataset, experiment.split),
        hashlib.sha256(experiment.initial.tobytes()).hexdigest(),
        *base_of(experiment.network).values(),
    ]
    return [digest_of([facts, {key: each[way] for key, each in code.items()}]) for way in (0, 1)]


def reuse_for(prepared: PreparedRun, folder: Path) -> Reuse:
    return OwnRecording(prepared, folder) if prepared.scenario.recording.enabled else Reuse()
