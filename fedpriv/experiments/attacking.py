"""Run a scenario's attacks on its recording, each with its positive control where that counts."""

from collections.abc import Callable, Sequence
from pathlib import Path

from fedpriv.experiments import run_folder
from fedpriv.experiments.attack_results import store_results, stored_results
from fedpriv.experiments.progress import ProgressBar
from fedpriv.experiments.reuse import Reuse
from fedpriv.experiments.stored_split import AMENDED
from fedpriv.federation.transport.transports import Transport
from fedpriv.judge.attacks.controls import awaits_control, with_controls
from fedpriv.judge.attacks.prepared import Outcome, PreparedAttack
from fedpriv.judge.runs import Runs
from fedpriv.recording import Capture, Recording
from fedpriv.results import AttackResult


def run_attacks(
    attacks: Sequence[PreparedAttack],
    recording: Recording,
    folder: Path,
    transport: Transport,
    bar: ProgressBar,
    on_result: Callable[[AttackResult], None],
    reuse: Reuse,
) -> list[AttackResult]:
    """The results in the attacks' order. Each attack's are stored as soon as they are final."""
    if not attacks:
        return []
    checkpoint = folder / run_folder.CHECKPOINT
    runs = Runs(
        honest=recording,
        scratch=checkpoint / "scratch",
        transport=transport,
        on_round=lambda label, done, total: bar.update(note=f"{label} {done}/{total}"),
    )
    final: dict[PreparedAttack, list[AttackResult]] = {}

    def finish(attack: PreparedAttack, results: list[AttackResult]) -> None:
        final[attack] = results
        for result in results:
            on_result(result)
        bar.update(len(final))

    def store(attack: PreparedAttack, outcomes: list[Outcome]) -> None:
        finish(attack, store_results(outcomes, folder, _record(attack, folder)))
        reuse.keep_outcomes(attack, outcomes)

    bar.start("attacks", len(attacks))
    waiting: list[tuple[PreparedAttack, list[Outcome]]] = []
    for attack in attacks:
        bar.update(len(final), attack.loaded.id, now=True)
        if (stored := stored_results(_record(attack, folder))) is not None:
            finish(attack, stored)
        elif (known := reuse.outcomes(attack)) is not None:
            store(attack, known)
        elif awaits_control(outcomes := attack.play(runs), runs):
            waiting.append((attack, outcomes))
        else:
            store(attack, outcomes)
    settled = with_controls(waiting, runs, reuse.controls)
    for (attack, _), outcomes in zip(waiting, settled, strict=True):
        store(attack, outcomes)
    return [result for attack in attacks for result in final[attack]]


def still_watched(attacks: Sequence[PreparedAttack], folder: Path) -> list[Capture]:
    """What the attacks need of the training.

    Once they have been changed, the sightings of the finished ones may be gone, so those are left
    out. Until then all count, so that a resumed run checks every file that it has.
    """
    waiting = attacks
    if (folder / run_folder.CHECKPOINT / AMENDED).exists():
        waiting = [each for each in attacks if stored_results(_record(each, folder)) is None]
    return [capture for attack in waiting for capture in attack.captures()]


def _record(attack: PreparedAttack, folder: Path) -> Path:
    return folder / run_folder.CHECKPOINT / "attacks" / f"{attack.loaded.id}.json"
