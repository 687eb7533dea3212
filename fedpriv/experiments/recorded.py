"""Open a recorded run: its experiment as it was, and other attacks on it."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedpriv.errors import InputError
from fedpriv.experiments.attack_list import GATE, reserve_for
from fedpriv.experiments.digests import code_digest, is_same_code, is_training_key, keys_of
from fedpriv.experiments.disk import most_copies
from fedpriv.experiments.from_scenario import PreparedRun, experiment_on, prepare_attacks, split_for
from fedpriv.experiments.reuse import TRAINING, Reuse
from fedpriv.experiments.stored_split import split_digest
from fedpriv.experiments.training import Training
from fedpriv.federation.experiment import Experiment
from fedpriv.judge.attacks.controls import Controls
from fedpriv.judge.attacks.loading import load_attacks
from fedpriv.judge.attacks.prepared import PreparedAttack
from fedpriv.recording import Capture
from fedpriv.recording.coverage import Gap
from fedpriv.recording.saved.controls import SavedControls
from fedpriv.recording.saved.index import INDEX
from fedpriv.recording.saved.setup import RECORDING, SavedSetup
from fedpriv.recording.saved.training import SavedTraining
from fedpriv.recording.scope import scope
from fedpriv.scenario import Scenario, load_scenario
from fedpriv.scenario.overrides import Overrides
from fedpriv.usercode import load_factory
from fedpriv.usercode.objects import names_object

_FREE_KEYS = ("name", "description", "device", "sweep")
_OTHER_SPLIT = (
    "These attacks use the records that the recording held back. A new run of this scenario would "
    "hold back others, and so train another model, unless partition.records_per_client is set."
)
_NO_ATTACK = "No attack was run, since the recording lists none. Add --set attacks=standard."

_log = logging.getLogger(__name__)


class OpenedRecording:
    """Raises InputError if `overrides` change the training, or if the folder is no recording."""

    def __init__(self, path: str | Path, overrides: Overrides = ()) -> None:
        self.folder = _find(Path(path))
        self._setup = setup = SavedSetup.at(self.folder)
        stored = load_scenario(setup.scenario_file)
        stored = load_scenario(stored, self._moved_code(stored))
        self.scenario = scenario = load_scenario(stored, overrides)
        self._require_same_training(stored)
        self.experiment: Experiment = experiment_on(
            scenario, *setup.data(scenario), weights=setup.initial_weights
        )
        self.saved = SavedTraining(self.folder / TRAINING, self.experiment, setup.origin)

    def prepared(self) -> PreparedRun:
        """With the scenario's attacks. Raises InputError if one watches what was not recorded."""
        scenario = self.scenario
        loaded, dataset = load_attacks(scenario.attacks), self.experiment.dataset
        prepared = prepare_attacks(scenario, loaded, self.experiment)
        for attack in prepared.attacks:
            self.require(attack)
        reserve = reserve_for(scenario, loaded, dataset)
        splits = self.experiment.split, split_for(scenario, dataset, reserve, None)[0]
        notes = [_OTHER_SPLIT] * (len({split_digest(dataset, each) for each in splits}) > 1)
        notes += [_NO_ATTACK] * (not prepared.attacks)
        return replace(prepared, scope=(), omissions=(*prepared.omissions, *notes))

    def require(self, attack: PreparedAttack) -> None:
        if gap := self.saved.coverage.first_gap(attack.captures()):
            loaded = attack.loaded
            subject = f"{loaded.id}, which the limit adds," if loaded.key == GATE else loaded.id
            lacking, remedy = _explained(gap, self.experiment.split.names)
            raise InputError(
                f"{loaded.key}: {subject} needs {lacking}, which {self.folder} lacks. "
                f"Record the run again, with `fedpriv simulate --record` and {remedy}."
            )

    def saved_controls(self) -> SavedControls:
        captures = scope(self.scenario.recording, self.experiment)
        return SavedControls(self.folder, self._setup.origin, captures)

    def _moved_code(self, stored: Scenario) -> dict[str, str]:
        """Code that is gone is looked for where it would be, had it moved with the recording."""
        moved: dict[str, str] = {}
        for key, spec in keys_of(stored).items():
            file, _, name = str(spec).rpartition(":")
            is_code = key in self._setup.index["code"] or key.endswith(".factory")
            if is_code and file.endswith(".py") and not Path(file).exists():
                relative = os.path.relpath(file, self._setup.index["made_in"])
                path = Path(os.path.normpath(self.folder.resolve() / relative))
                moved |= {key: f"{path}:{name}"} if path.is_file() else {}
        return moved

    def _require_same_training(self, stored: Scenario) -> None:
        before, now, code = keys_of(stored), keys_of(self.scenario), self._setup.index["code"]
        for key in {**before, **now}:
            is_fixed = is_training_key(key) or key.startswith("recording.")
            if key in code and ":" in str(now.get(key)):
                self._require_same_code(key, now[key])
            elif is_fixed and not key.startswith(_FREE_KEYS) and before.get(key) != now.get(key):
                raise InputError(
                    f"--set {key}: the run in {self.folder} has been trained already, so only its "
                    "attacks and limits can change. Use `fedpriv simulate --record` to train anew."
                )

    def _require_same_code(self, key: str, spec: str) -> None:
        remedy = f"Give the code as it was, with --set {key}=FILE.py:NAME"
        if names_object(spec):
            remedy = f"Pass the object as it was, with overrides={{{key!r}: ...}}"
        try:
            load_factory(spec, key)
        except InputError as error:
            raise InputError(f"{error} A recording holds no code. {remedy}.") from error
        if not is_same_code(code_digest(spec), self._setup.index["code"][key]):
            raise InputError(
                f"{key}: {spec} is not the code that {self.folder} was trained with. {remedy}, "
                "or record the run again."
            )


class FromRecording(Reuse):
    """Takes the training from a recording, and says so whenever something has to be trained."""

    def __init__(self, opened: OpenedRecording, attacks: Sequence[PreparedAttack]) -> None:
        super().__init__()
        watched = [capture for attack in attacks for capture in attack.captures()]
        self._training = Training.of_report(opened.saved.recording(watched), opened.saved.report)
        self.controls = AnnouncedControls(opened.saved_controls(), self.warnings)
        for attack in attacks:
            if most_copies(attack.games[0]):
                _announce(
                    f"{attack.loaded.id} has to train again: it changes the federation, so no "
                    "recording can show what it would see.",
                    self.warnings,
                )

    def training(self, captures: Sequence[Capture]) -> Training:
        return self._training


class AnnouncedControls(Controls):
    def __init__(self, saved: SavedControls, warnings: list[str]) -> None:
        super().__init__(saved)
        self._warnings = warnings

    def before_training(self, attacks: Sequence[PreparedAttack]) -> None:
        ids = ", ".join(attack.loaded.id for attack in attacks)
        _announce(
            f"The positive control for {ids} has to train again, without the defences. It is "
            "kept with the recording for later attacks.",
            self._warnings,
        )


def _announce(text: str, warnings: list[str]) -> None:
    _log.warning("%s", text)
    warnings.append(text)


def _find(path: Path) -> Path:
    """The recording's own folder, given that or its run's."""
    if (path / RECORDING).is_dir():
        return path / RECORDING
    if (path / INDEX).exists() or (path / TRAINING / INDEX).exists():
        return path
    if not path.is_dir():
        raise InputError(
            f"{path}: no such folder. Name the folder of a `fedpriv simulate --record` run."
        )
    if (path / "sweep.json").exists():
        raise InputError(
            f"{path} holds a sweep. Name the folder of one of its runs, which has a recording if "
            "the sweep had `recording: {enabled: true}`."
        )
    if (path / "checkpoint").is_dir() and not (path / "results.json").exists():
        raise InputError(
            f"{path}: this run has no recording yet. Finish it with "
            "`fedpriv simulate SCENARIO --record --resume`."
        )
    raise InputError(
        f"{path} holds no recording. Make one with `fedpriv simulate SCENARIO --record`."
    )


def _explained(gap: Gap, names: Sequence[str]) -> tuple[str, str]:
    """What is lacking, and the setting that records it."""
    threat = gap.capture.threat

    def client(number: Any) -> str:
        name = names[number or 0]
        return f"client {name}" if name.isdigit() else f"the client {name!r}"

    if gap.lacks == "round":
        return f"round {gap.round}", "no recording.rounds; or lower the attack's own `rounds`"
    if gap.lacks in ("uploads", "own model"):
        return (
            f"the {gap.lacks} of {client(gap.client)}",
            "that client in recording.victims, or `recording.victims: all`"
            + ", and `server` in recording.observers" * threat.server,
        )
    if threat.server:
        return "the server's view", "`server` in recording.observers"
    return (
        f"the view of {client(threat.clients[0])}",
        "`participant` in recording.observers and that client in recording.attackers",
    )
