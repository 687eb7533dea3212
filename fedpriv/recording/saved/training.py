"""One finished training in a folder: its logs, its ledger and its final weights."""

import os
import shutil
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from fedpriv.federation.experiment import Experiment
from fedpriv.recording.capture import Capture
from fedpriv.recording.coverage import Coverage
from fedpriv.recording.recorder import CAPTURES, LOGS, SUMS
from fedpriv.recording.run import RecordedRun
from fedpriv.recording.saved.index import DamagedError, Origin, read_index, verified, write_index
from fedpriv.recording.saved.values import load_value, save_value
from fedpriv.recording.store import SightingLog
from fedpriv.recording.sums import WindowSums
from fedpriv.recording.views import Recording
from fedpriv.utility.comparison import Estimates
from fedpriv.utility.intervals import Estimate

_ARRAYS = "arrays.safetensors"
_CLASSES = {each.__name__: each for each in (Estimates, Estimate)}


def save_training(
    folder: Path, run: RecordedRun, recording: Recording, origin: Origin, report: Any = None
) -> None:
    """Replace whatever the folder held. `report` is the caller's, of plain values and estimates."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    recorder = run.recorder
    sightings = recorder.flush()
    for path in (recorder.sums.path, *(log.path for log in recorder.logs.values())):
        if path.exists():
            _link_or_copy(path, folder / path.name)
    values = {
        "weights": recording.weights,
        "own_models": recording.own_models,
        "utility": recording.utility,
        "report": report,
    }
    content = {
        **sightings,
        "origin": origin,
        "shown": run.shown if recording.own_models else None,
        "bytes_sent": recording.bytes_sent,
        "ledger": recording.ledger.state(),
        "values": save_value(folder / _ARRAYS, values, _CLASSES),
    }
    write_index(folder, content, [_ARRAYS])


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


class SavedTraining:
    """A log is checked and mapped only when a capture needs it. Damage raises DamagedError."""

    def __init__(self, folder: Path, experiment: Experiment, origin: Origin) -> None:
        self._folder, self._experiment, self._index = folder, experiment, read_index(folder)
        index = self._index
        if set(origin).isdisjoint(index.get("origin", ())):
            raise DamagedError(folder, "from another run")
        self.coverage = Coverage.of_state(
            index[CAPTURES],
            index[SUMS],
            experiment.aggregator.reveals,
            clients=len(experiment.sizes),
            rounds=experiment.rounds,
            own_models=index["shown"],
        )

    @property
    def report(self) -> Any:
        """What `save_training` was given."""
        return self._values["report"]

    def recording(self, captures: Sequence[Capture]) -> Recording:
        """With the sightings that these captures need. `coverage` has to cover them."""
        if not self.coverage.covers(captures):
            raise ValueError(f"{self._folder} lacks what the captures watch")
        experiment, index, values = self._experiment, self._index, self._values
        summed = [each for each in captures if each in self.coverage.summed]
        threats = {each.threat.name for each in set(captures).difference(summed)}
        sightings = {}
        for name in threats & index[LOGS].keys():
            log = SightingLog(self._folder / name)
            if not log.is_intact(index[LOGS][name]):
                raise DamagedError(log.path)
            log.restore(index[LOGS][name])
            sightings[name] = log.read()
        sums = WindowSums(self._folder / SUMS, summed, experiment.initial, experiment.rounds)
        if not sums.is_intact({each.name: index[SUMS][each.name] for each in summed}):
            raise DamagedError(sums.path)
        sums.restore(index[SUMS])
        ledger = experiment.empty_ledger()
        ledger.restore(index["ledger"])
        return Recording(
            experiment=experiment,
            ledger=ledger,
            utility=values["utility"],
            bytes_sent=index["bytes_sent"],
            weights=values["weights"],
            own_models=values["own_models"],
            sightings=sightings,
            windows=sums.read(),
        )

    @cached_property
    def _values(self) -> dict[str, Any]:
        path = verified(self._folder, self._index, _ARRAYS)
        return dict(load_value(path, self._index["values"], _CLASSES))
