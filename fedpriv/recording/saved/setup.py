"""What a recorded run began with: its scenario, its records and split, and its first model."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import fedpriv
from fedpriv.data import Dataset, Split, load_dataset
from fedpriv.data.dataset import Dealing, LeftOut
from fedpriv.data.readers.source import Coded
from fedpriv.errors import InputError
from fedpriv.federation.experiment import Experiment
from fedpriv.models.pretrained import tokenizer_loader
from fedpriv.recording.saved.index import INDEX, Origin, read_index, verified, write_index
from fedpriv.recording.saved.values import UnstorableError, describe, load_value, save_value
from fedpriv.records import Column, Records
from fedpriv.scenario import Scenario, dump_scenario
from fedpriv.storage import write_atomically
from fedpriv.streams import Streams
from fedpriv.tasks import task_class

RECORDING = "recording"
"""The recording's folder, in that of its run."""
_SCENARIO, _DATA, _INITIAL = "scenario.yaml", "data.safetensors", "initial.safetensors"
_CLASSES = {c.__name__: c for c in (Dataset, Split, Dealing, LeftOut, Records, Column, Coded)}


def save_setup(
    folder: Path, scenario: Scenario, experiment: Experiment, code: dict[str, Any], origin: Origin
) -> None:
    """`code` has a digest of the user's code, by scenario key. The code itself is not stored."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    (folder / INDEX).unlink(missing_ok=True)
    dataset: Any = experiment.dataset
    classes = {**_CLASSES, "Task": type(dataset.task)}
    try:
        describe(dataset.task, classes, {})
    except UnstorableError:  # the user's own task, which is then fitted to the data again
        dataset = replace(dataset, task=None)
    data = save_value(folder / _DATA, (dataset, experiment.split), classes)
    write_atomically(folder / _SCENARIO, dump_scenario(scenario))
    write_atomically(folder / _INITIAL, experiment.network.to_safetensors())
    content = {
        "made_by": fedpriv.__version__,
        "made_in": str(folder.resolve()),
        "code": code,
        "origin": origin,
        "data": data,
    }
    write_index(folder, content, [_SCENARIO, _DATA, _INITIAL])


@dataclass(frozen=True, eq=False)
class SavedSetup:
    """Each file is checked when it is asked for. Damage raises DamagedError."""

    folder: Path
    index: dict[str, Any]

    @staticmethod
    def at(folder: Path) -> "SavedSetup":
        return SavedSetup(folder, read_index(folder))

    def verify(self) -> None:
        for name in (_SCENARIO, _DATA, _INITIAL):
            verified(self.folder, self.index, name)

    @property
    def origin(self) -> Origin:
        return list(self.index.get("origin", ()))

    @property
    def scenario_file(self) -> Path:
        return verified(self.folder, self.index, _SCENARIO)

    @property
    def initial_weights(self) -> Path:
        return verified(self.folder, self.index, _INITIAL)

    def data(self, scenario: Scenario) -> tuple[Dataset, Split]:
        classes = {**_CLASSES, "Task": task_class(scenario.data.task)}
        path = verified(self.folder, self.index, _DATA)
        dataset, split = load_value(path, self.index["data"], classes)
        if dataset.task is not None:
            return dataset, split
        streams = Streams.from_seed(scenario.seed).child("data")
        source = load_dataset(scenario.data, streams, (), tokenizer_loader(scenario.model))
        if source.sha256 != dataset.sha256:
            raise InputError(
                "data.task: this task could not be stored, so it is fitted to the data again, and "
                "the data have changed since the recording. Restore them."
            )
        return replace(dataset, task=source.task), split
