"""The positive control: run the attacks that found nothing again, without the defences."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from fedpriv.errors import InputError
from fedpriv.federation.experiment import Experiment
from fedpriv.judge.attacks.prepared import Outcome, PreparedAttack
from fedpriv.judge.finding import Finding
from fedpriv.judge.runs import Runs
from fedpriv.judge.standards import needs_control, with_control
from fedpriv.mechanisms import NonFiniteError
from fedpriv.recording import Capture, RecordedRun, Recording
from fedpriv.recording.saved.controls import SavedControls


class Controls:
    """Plays attacks on the undefended federation, which is trained unless `saved` has it."""

    def __init__(self, saved: SavedControls | None = None) -> None:
        self._saved = saved

    def findings(self, attacks: Sequence[PreparedAttack], runs: Runs) -> Iterator[list[Finding]]:
        """Each attack's, from one training that they all share."""
        for outcomes in self._outcomes(attacks, runs) if attacks else ():
            yield [finding for _, finding in outcomes]

    def before_training(self, attacks: Sequence[PreparedAttack]) -> None:
        """Called when the control of these attacks has to be trained."""

    def _outcomes(self, attacks: Sequence[PreparedAttack], runs: Runs) -> Iterator[list[Outcome]]:
        experiment = runs.honest.experiment.undefended()
        repeated: list[PreparedAttack | str] = []
        for attack in attacks:
            try:
                repeated.append(attack.on(experiment))
            except InputError as error:
                repeated.append(str(error))
        captures = [c for each in repeated if not isinstance(each, str) for c in each.captures()]
        runs.scratch.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=runs.scratch, ignore_cleanup_errors=True) as folder:
            recording = self._saved.find(experiment, captures) if self._saved else None
            if recording is None:
                self.before_training(attacks)
                try:
                    recording = self._train(experiment, captures, Path(folder), runs)
                except NonFiniteError as error:
                    yield from (attack.failed(f"Training diverged: {error}") for attack in attacks)
                    return
            undefended = replace(runs, honest=recording)
            for attack, each in zip(attacks, repeated, strict=True):
                yield attack.failed(each) if isinstance(each, str) else each.play(undefended)

    def _train(
        self, experiment: Experiment, captures: list[Capture], folder: Path, runs: Runs
    ) -> Recording:
        later = self._saved.captures_on(experiment) if self._saved else []
        run = RecordedRun(experiment, [*later, *captures], folder)
        recording = run.train(
            runs.transport,
            lambda _: runs.on_round(experiment.label, run.server.round, experiment.rounds),
        )
        if self._saved:
            self._saved.keep(run, recording)
        return recording


def awaits_control(outcomes: Sequence[Outcome], runs: Runs) -> bool:
    experiment = runs.honest.experiment
    is_defended = experiment.defences.has_defence or experiment.traits.is_defence
    return is_defended and any(needs_control(finding) for _, finding in outcomes)


def settled(outcomes: Sequence[Outcome], undefended: Sequence[Finding]) -> list[Outcome]:
    """One attack's outcomes, each held against its control where that counts."""
    return [
        (planned, with_control(finding, control) if needs_control(finding) else finding)
        for (planned, finding), control in zip(outcomes, undefended, strict=True)
    ]


def with_controls(
    waiting: Sequence[tuple[PreparedAttack, list[Outcome]]],
    runs: Runs,
    controls: Controls | None = None,
) -> Iterator[list[Outcome]]:
    """Each attack's outcomes, settled against its findings without the defences."""
    found = (controls or Controls()).findings([attack for attack, _ in waiting], runs)
    for (_, outcomes), undefended in zip(waiting, found, strict=True):
        yield settled(outcomes, undefended)
