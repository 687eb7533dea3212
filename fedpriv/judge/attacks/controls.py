"""The positive control: run the attacks that found nothing again, without the defences."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from fedpriv.errors import InputError
from fedpriv.judge.attacks.prepared import Outcome, PreparedAttack
from fedpriv.judge.runs import Runs
from fedpriv.judge.standards import needs_control, with_control
from fedpriv.mechanisms import NonFiniteError
from fedpriv.recording import RecordedRun


def awaits_control(outcomes: Sequence[Outcome], runs: Runs) -> bool:
    experiment = runs.honest.experiment
    is_defended = experiment.defences.has_defence or experiment.traits.is_defence
    return is_defended and any(needs_control(finding) for _, finding in outcomes)


def with_controls(
    waiting: Sequence[tuple[PreparedAttack, list[Outcome]]], runs: Runs
) -> Iterator[list[Outcome]]:
    """Each attack's outcomes, settled against one undefended training that they all share."""
    for (_, outcomes), controls in zip(
        waiting, _controls([a for a, _ in waiting], runs), strict=True
    ):
        yield [
            (planned, with_control(finding, control) if needs_control(finding) else finding)
            for (planned, finding), (_, control) in zip(outcomes, controls, strict=True)
        ]


def _controls(attacks: Sequence[PreparedAttack], runs: Runs) -> Iterator[list[Outcome]]:
    if not attacks:
        return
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
        run = RecordedRun(experiment, captures, Path(folder))
        try:
            recording = run.train(
                runs.transport,
                lambda _: runs.on_round(experiment.label, run.server.round, experiment.rounds),
            )
        except NonFiniteError as error:
            yield from (attack.failed(f"Training diverged: {error}") for attack in attacks)
            return
        undefended = replace(runs, honest=recording)
        for attack, each in zip(attacks, repeated, strict=True):
            yield attack.failed(each) if isinstance(each, str) else each.play(undefended)
