"""Run a scenario's attacks on its recording, each with its positive control where that counts."""

from collections.abc import Callable, Sequence
from pathlib import Path

from fedpriv.experiments import run_folder
from fedpriv.experiments.attack_results import store_results, stored_results
from fedpriv.experiments.progress import ProgressBar
from fedpriv.federation.transport.transports import Transport
from fedpriv.judge.attacks.controls import awaits_control, with_controls
from fedpriv.judge.attacks.prepared import Outcome, PreparedAttack
from fedpriv.judge.runs import Runs
from fedpriv.recording import Recording
from fedpriv.results import AttackResult


def run_attacks(
    attacks: Sequence[PreparedAttack],
    recording: Recording,
    folder: Path,
    transport: Transport,
    bar: ProgressBar,
    on_result: Callable[[AttackResult], None],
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

    def record(attack: PreparedAttack) -> Path:
        return checkpoint / "attacks" / f"{attack.loaded.id}.json"

    def finish(attack: PreparedAttack, results: list[AttackResult]) -> None:
        final[attack] = results
        for result in results:
            on_result(result)
        bar.update(len(final))

    bar.start("attacks", len(attacks))
    waiting: list[tuple[PreparedAttack, list[Outcome]]] = []
    for attack in attacks:
        bar.update(len(final), attack.loaded.id, now=True)
        if (stored := stored_results(record(attack))) is not None:
            finish(attack, stored)
        elif awaits_control(outcomes := attack.play(runs), runs):
            waiting.append((attack, outcomes))
        else:
            finish(attack, store_results(outcomes, folder, record(attack)))
    for (attack, _), outcomes in zip(waiting, with_controls(waiting, runs), strict=True):
        finish(attack, store_results(outcomes, folder, record(attack)))
    return [result for attack in attacks for result in final[attack]]
