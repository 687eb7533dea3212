"""Run the scenario's own federation, with its checkpoints and the tapes that attacks need."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from flwr.serverapp import Grid

from fedpriv.experiments.from_scenario import Plan
from fedpriv.federation.clients.states import ClientStates
from fedpriv.federation.server import Server
from fedpriv.federation.transport.transports import Transport
from fedpriv.recording.capture import Tap, Viewpoint, Witness
from fedpriv.recording.checkpoint import Checkpoint
from fedpriv.recording.recording import Federation, observer_key
from fedpriv.recording.store import Tape
from fedpriv.results import RoundResult

_MOST_EPSILON_POINTS = 50


@dataclass(frozen=True)
class Training:
    federation: Federation
    history: list[RoundResult]


def train(
    plan: Plan, folder: Path, transport: Transport, on_round: Callable[[RoundResult], None]
) -> Training:
    """Continue from the checkpoint in `folder`, if there is one. `on_round` sees every tested
    round once, the restored ones too."""
    viewpoints: dict[str, dict[Viewpoint, None]] = defaultdict(dict)
    for game in (game for trial in plan.trials for game in trial.games):
        setting = game.case.setting
        viewpoints[observer_key(setting)][Viewpoint.of(setting, game.watch())] = None
    tapes = {key: Tape(folder / "tapes" / key) for key in viewpoints}
    taps = tuple(Tap(tuple(viewpoints[key]), tape.append) for key, tape in tapes.items())

    server = plan.blueprint.server(Witness(taps))
    states = ClientStates(folder / "clients")
    checkpoint = Checkpoint(folder / "state.safetensors", server, states, tapes)
    history = checkpoint.restore()
    for result in history:
        on_round(result)

    def after_round(grid: Grid) -> None:
        last = server.round == server.schedule.rounds
        if last or server.round % plan.scenario.evaluate_every == 0:
            history.append(_round_result(server, grid, history, plan.scenario.evaluate_every))
            on_round(history[-1])
        checkpoint.save_if_due(history)

    with transport(server.members, states) as grid:
        server.run(grid, after_round)
        accuracy = history[-1].accuracy if history else server.evaluate(grid).accuracy
        federation = Federation.finished(plan.blueprint, server, grid, accuracy, tapes, plan.trials)
    return Training(federation, history)


def _round_result(
    server: Server, grid: Grid, earlier: list[RoundResult], every: int
) -> RoundResult:
    score, rounds = server.evaluate(grid), server.schedule.rounds
    stride = -(-rounds // (every * _MOST_EPSILON_POINTS))
    priced = (len(earlier) + 1) % stride == 0 or server.round == rounds
    return RoundResult(
        round=server.round,
        accuracy=score.accuracy,
        loss=score.loss,
        clients=len(server.schedule.cohort(server.round)),
        bytes_sent=server.bytes_sent - sum(result.bytes_sent for result in earlier),
        epsilon=server.ledger.spent() if priced else {},
    )
