"""Open a run's folder: check the disk, take the lock, and discard what cannot be resumed."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fedpriv.experiments import run_folder
from fedpriv.experiments.checksums import discard_results
from fedpriv.experiments.disk import require_room
from fedpriv.experiments.from_scenario import PreparedRun
from fedpriv.experiments.inputs import inputs_of
from fedpriv.experiments.reuse import OwnRecording
from fedpriv.experiments.strategy_settings import has_strategy_settings
from fedpriv.recording.checkpoint import predates_strategy_trials
from fedpriv.scenario import dump_scenario

_log = logging.getLogger(__name__)


@contextmanager
def opened(
    prepared: PreparedRun, folder: Path, *, resume: bool, is_trained: bool = False
) -> Iterator[None]:
    scenario, experiment = prepared.scenario, prepared.experiment
    require_room(experiment, prepared.attacks, folder, prepared.scope, is_trained=is_trained)
    with run_folder.locked(folder):
        run_folder.begin(folder, dump_scenario(scenario), inputs_of(prepared), resume=resume)
        if not is_trained:
            _discard_unusable(prepared, folder)
        yield


def _discard_unusable(prepared: PreparedRun, folder: Path) -> None:
    scenario, state = prepared.scenario, folder / run_folder.CHECKPOINT / run_folder.STATE
    if (folder / "results.json").exists():
        if scenario.recording.enabled and (fault := OwnRecording(prepared, folder).fault()):
            _log.warning("Warning: %s, so the recording is written again.", fault)
            discard_results(folder)
    elif has_strategy_settings(scenario, prepared.experiment) and predates_strategy_trials(state):
        title = scenario.strategy.title
        run_folder.start_again(
            folder, f"{state} is from a release that ignored settings which {title} makes itself"
        )
