"""What a sweep's runs have in common, and so work out once: trainings, attacks and controls."""

import json
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from filelock import FileLock

from fedpriv.experiments.attacking import still_watched
from fedpriv.experiments.digests import attack_digest, digest_of, is_training_key
from fedpriv.experiments.disk import most_copies
from fedpriv.experiments.from_scenario import PreparedRun
from fedpriv.experiments.inputs import Inputs
from fedpriv.experiments.reuse import Reuse
from fedpriv.experiments.training import Training
from fedpriv.judge.attacks.controls import Controls
from fedpriv.judge.attacks.prepared import Outcome, PreparedAttack
from fedpriv.judge.finding import Finding
from fedpriv.judge.runs import Runs
from fedpriv.recording import Capture, RecordedRun, Recording
from fedpriv.recording.plan import RecordingPlan
from fedpriv.recording.saved.controls import SavedControls
from fedpriv.storage import write_atomically

CONTROLS = ".shared-controls"
"""The folder of the shared controls, in that of a sweep while it runs."""
_TITLES = ("name", "description")
_OF_A_CONTROL = (
    "level",
    "metric",
    "verdict",
    "summary",
    "score",
    "interval",
    "chance",
    "notes",
    "doubtful",
)
_SPARE_DISK = 10  # a control's logs are kept only where so many more would fit


@dataclass(frozen=True, kw_only=True)
class Shares:
    """What one run can share. Runs with equal digests get equal results from the same work."""

    training: str | None = None
    control: str | None = None
    captures: tuple[Capture, ...] = ()
    """What the run's attacks watch."""
    control_captures: tuple[Capture, ...] = ()
    """What the attacks of all runs with this control watch."""

    @staticmethod
    def of(prepared: PreparedRun, inputs: Inputs, folder: Path) -> "Shares":
        """A run that keeps a recording of its own shares nothing."""
        if prepared.scenario.recording.enabled:
            return Shares()

        def digest(*left_out: str) -> str:
            keys = {
                key: value
                for key, value in inputs["scenario"].items()
                if is_training_key(key) and key.partition(".")[0] not in (*_TITLES, *left_out)
            }
            return digest_of([keys, inputs["data"]])

        # An attack that trains copies costs more than the training, so it gets a worker of its own.
        active = sorted(attack_digest(a) for a in prepared.attacks if most_copies(a.games[0]))
        control = prepared.experiment.undefended()
        settings = [digest("privacy", "evaluation"), repr(control.privacy), repr(control.strategy)]
        return Shares(
            training=digest_of([digest(), active]),
            control=digest_of(settings)[:16],
            captures=tuple(dict.fromkeys(still_watched(prepared.attacks, folder))),
        )


def with_common_controls(shares: Sequence[Shares]) -> list[Shares]:
    """Give each the captures of all that share its control. A control of one run is not shared."""
    members: dict[str | None, list[Shares]] = {}
    for each in shares:
        members.setdefault(each.control, []).append(each)
    common = {
        control: tuple({capture: None for each in group for capture in each.captures})
        for control, group in members.items()
        if control and len(group) > 1
    }
    return [
        replace(each, control_captures=common[each.control])
        if each.control in common
        else replace(each, control=None)
        for each in shares
    ]


class SharedTraining(Reuse):
    """Serves runs with one training, one after another.

    They get the same `Recording`, and with it the reference models that its attacks have trained.
    All else in its views' caches lasts for one run.
    """

    def __init__(self, shares: Sequence[Shares], controls: Path) -> None:
        super().__init__()
        first, self._is_shared = shares[0], len(shares) > 1
        if self._is_shared:
            self.captures = list({capture: None for each in shares for capture in each.captures})
        if first.control:
            self.controls = _SharedControls(controls / first.control, first.control_captures)
        self._training: Training | None = None
        self._outcomes: dict[str, list[Outcome]] = {}

    def training(self, captures: Sequence[Capture]) -> Training | None:
        if self._training:
            self._training.recording.forget_unshared_entries()
        return self._training if set(captures) <= set(self.captures) else None

    def keep(self, training: Training, run: RecordedRun) -> None:
        self._training = training if self._is_shared else None

    def outcomes(self, attack: PreparedAttack) -> list[Outcome] | None:
        return self._outcomes.get(attack_digest(attack)) if self._shares_outcomes() else None

    def keep_outcomes(self, attack: PreparedAttack, outcomes: list[Outcome]) -> None:
        if self._shares_outcomes() and not any(finding.error for _, finding in outcomes):
            self._outcomes[attack_digest(attack)] = outcomes

    def _shares_outcomes(self) -> bool:
        """Through the cache, an attack's result may depend on its run's other attacks."""
        return self._training is not None and not self._training.recording.has_unshared_entries


class _SharedControls(Controls):
    """Keeps the control's logs and each attack's findings on it in a folder, for other workers."""

    def __init__(self, folder: Path, captures: Sequence[Capture]) -> None:
        super().__init__(_SavedIfRoom(folder, [folder.name], captures))
        self._folder = folder

    def findings(self, attacks: Sequence[PreparedAttack], runs: Runs) -> Iterator[list[Finding]]:
        if not attacks:
            return
        paths = {attack: self._folder / f"{attack_digest(attack)}.json" for attack in attacks}
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(self._folder / ".lock"):
            missing = [attack for attack in attacks if not paths[attack].exists()]
            found = dict(zip(missing, super().findings(missing, runs), strict=True))
            for attack, findings in found.items():
                if not any(each.error for each in findings):
                    stored = [
                        {key: getattr(each, key) for key in _OF_A_CONTROL} for each in findings
                    ]
                    write_atomically(paths[attack], json.dumps(stored, default=_as_plain))
        for attack in attacks:
            yield found.get(attack) or [
                Finding(**each | {"interval": each["interval"] and tuple(each["interval"])})
                for each in json.loads(paths[attack].read_bytes())
            ]


class _SavedIfRoom(SavedControls):
    def keep(self, run: RecordedRun, recording: Recording) -> None:
        size = RecordingPlan(run.experiment, run.captures).size().bytes
        if shutil.disk_usage(self.folder).free > _SPARE_DISK * size:
            super().keep(run, recording)


def _as_plain(value: np.generic) -> object:
    return value.item()
