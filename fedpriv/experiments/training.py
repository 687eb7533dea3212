"""Train the scenario's own federation, with checkpoints and a test every so many rounds."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from flwr.serverapp import Grid

from fedpriv.experiments.attack_list import GATE
from fedpriv.experiments.from_scenario import PreparedRun
from fedpriv.experiments.run_folder import INPUTS, STATE
from fedpriv.federation.transport.transports import Transport
from fedpriv.recording import Capture, RecordedRun, Recording
from fedpriv.recording.checkpoint import Checkpoint
from fedpriv.results import RoundResult
from fedpriv.storage import checksum_of_file

_MOST_EPSILON_POINTS = 50


@dataclass(frozen=True)
class Training:
    recording: Recording
    history: list[RoundResult]


def train(
    prepared: PreparedRun,
    folder: Path,
    transport: Transport,
    on_round: Callable[[RoundResult], None],
) -> Training:
    """Continue from the checkpoint in `folder`, if there is one. `on_round` sees every tested
    round once, the restored ones too."""
    experiment, every = prepared.experiment, prepared.scenario.evaluate_every
    games = (game for attack in prepared.attacks for game in attack.games)
    run = RecordedRun(experiment, [Capture.of(g.case.setting, g.watch()) for g in games], folder)
    checkpoint = Checkpoint(folder / STATE, run, inputs=checksum_of_file(folder / INPUTS))
    # A checkpoint that does not name its captures was recorded for the listed attacks alone.
    is_listed = all(attack.loaded.key != GATE for attack in prepared.attacks)
    history = checkpoint.restore(trust_unnamed_captures=is_listed)
    for result in history:
        on_round(result)
    server, bytes_counted = run.server, sum(result.bytes_sent for result in history)
    # Accounting is slow, so ε is worked out after every `stride`-th test, and after the last.
    stride = -(-experiment.rounds // (every * _MOST_EPSILON_POINTS))

    def after_round(grid: Grid) -> None:
        nonlocal bytes_counted
        last = server.round == experiment.rounds
        if last or server.round % every == 0:
            score = run.score(grid)
            result = RoundResult(
                round=server.round,
                accuracy=score.utility if experiment.task.metric == "accuracy" else None,
                utility=score.utility,
                loss=score.loss,
                clients=len(server.schedule.cohort(server.round)),
                bytes_sent=server.bytes_sent - bytes_counted,
                epsilon=server.ledger.spent() if last or (len(history) + 1) % stride == 0 else {},
            )
            bytes_counted = server.bytes_sent
            history.append(result)
            on_round(result)
        checkpoint.save_if_due(history)

    return Training(run.train(transport, after_round), history)
