"""Train the scenario's own federation, with checkpoints and a test every so many rounds."""

import json
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from flwr.serverapp import Grid

from fedpriv.cores import available_cores, can_fork
from fedpriv.errors import RunError
from fedpriv.experiments.attack_list import GATE
from fedpriv.experiments.from_scenario import PreparedRun
from fedpriv.experiments.held_out import held_out
from fedpriv.experiments.run_folder import INPUTS, STATE
from fedpriv.experiments.scoring import Scoring
from fedpriv.experiments.stored_split import AMENDED
from fedpriv.federation.evaluation import Score, predictions, score_model
from fedpriv.federation.transport.grids import PoolGrid
from fedpriv.federation.transport.transports import Transport, in_process
from fedpriv.mechanisms.aggregators import CLIP_NORM
from fedpriv.recording import Capture, RecordedRun, Recording
from fedpriv.recording.checkpoint import Checkpoint
from fedpriv.results import RoundResult, Utility
from fedpriv.storage import checksum_of_file
from fedpriv.utility.assessment import Assessment, Assessor

_MOST_EPSILON_POINTS = 50


@dataclass(frozen=True)
class Training:
    recording: Recording
    history: list[RoundResult]
    assessment: Assessment
    """Of the final model."""
    notes: tuple[str, ...] = ()
    """Warnings for the results."""

    def report(self) -> dict[str, Any]:
        """All but the recording, in a form that can be saved with it."""
        return {
            "history": json.dumps([result.model_dump() for result in self.history]),
            "utility": self.assessment.utility.to_json(),
            "estimates": self.assessment.estimates,
            "notes": self.notes,
        }

    @staticmethod
    def of_report(recording: Recording, report: dict[str, Any]) -> "Training":
        history = [RoundResult(**result) for result in json.loads(report["history"])]
        utility = Utility.model_validate(json.loads(report["utility"]))
        return Training(
            recording, history, Assessment(utility, report["estimates"]), report["notes"]
        )


def train(
    prepared: PreparedRun,
    captures: Sequence[Capture],
    folder: Path,
    transport: Transport,
    on_round: Callable[[RoundResult], None],
) -> tuple[Training, RecordedRun, Assessor]:
    """Continue from the checkpoint in `folder`, if there is one. `on_round` sees every tested
    round once, the restored ones too."""
    experiment, every = prepared.experiment, prepared.scenario.evaluate_every
    run = RecordedRun(experiment, captures, folder)
    checkpoint = Checkpoint(folder / STATE, run, inputs=checksum_of_file(folder / INPUTS))
    # A checkpoint that does not name its captures was recorded for the first listed attacks alone.
    own = {capture for attack in prepared.attacks for capture in attack.captures()}
    is_listed = own.issuperset(captures) and all(a.loaded.key != GATE for a in prepared.attacks)
    is_amended = (folder / AMENDED).exists()
    history = checkpoint.restore(
        trust_unnamed_captures=is_listed and not is_amended, was_tidied=is_amended
    )
    # A resumed run keeps the metric that it began with, whatever the default is now.
    own_metric = experiment.task.metric
    metric = (history[0].metric or own_metric) if history else prepared.metric
    history = [result.model_copy(update={"metric": metric}) for result in history]
    for result in history:
        on_round(result)
    server, bytes_counted = run.server, sum(result.bytes_sent for result in history)
    # Accounting is slow, so ε is worked out after every `stride`-th test, and after the last.
    stride = -(-experiment.rounds // (every * _MOST_EPSILON_POINTS))

    waiting: deque[dict[str, Any]] = deque()  # what is known of the rounds that await a score

    def score_of(weights: np.ndarray, grid: Grid, number: int) -> Score:
        if number == experiment.rounds and metric == own_metric:
            return run.score(grid)  # which the recording uses again
        return score_model(experiment, weights, grid, number, metric)

    def enter_scores(*, wait: bool) -> None:
        for score in scoring.finished(wait=wait):
            result = RoundResult(
                **waiting.popleft(),
                accuracy=score.utility if own_metric == "accuracy" else None,
                utility=score.main,
                metric=metric,
                loss=score.loss,
            )
            history.append(result)
            on_round(result)

    def after_round(_: Grid) -> None:
        nonlocal bytes_counted
        last = server.round == experiment.rounds
        if last or server.round % every == 0:
            scoring.start(server.round, server.weights, at_once=last)
            has_epsilon = last or (len(history) + len(waiting) + 1) % stride == 0
            known = {
                "round": server.round,
                "clients": server.clients_trained,
                "bytes_sent": server.bytes_sent - bytes_counted,
                "epsilon": server.ledger.spent() if has_epsilon else {},
                "clip_norm": server.aggregator.announce(server.aggregator_state).get(CLIP_NORM),
            }
            waiting.append(known)
            bytes_counted = server.bytes_sent
        enter_scores(wait=checkpoint.is_due())
        if not waiting:
            checkpoint.save_if_due(history)

    assessor = Assessor(experiment.task, metric, held_out(experiment, prepared.scenario.evaluation))
    worker = experiment.worker()
    is_apart = transport is in_process and not experiment.has_own_models and worker.device == "cpu"
    can_overlap = is_apart and can_fork() and available_cores() > 1
    own_grid = PoolGrid(worker, None, None) if can_overlap else None
    # The grid stays open after training, since a model that a client keeps is tested only there.
    with (
        transport(worker, run.states) as grid,
        closing(Scoring(score_of, grid, own_grid)) as scoring,
    ):
        try:
            recording = run.train(lambda *_: nullcontext(grid), after_round)
        except RunError:
            enter_scores(wait=True)  # an earlier round's test may have failed first
            raise
        models = (each for each, _ in predictions(experiment, server.weights, grid, server.round))
        if experiment.has_own_models:
            assessment = assessor.separate(models)
        else:
            (outputs,) = models
            assessment = assessor.joint(outputs)
    if experiment.task.starts_trained:
        outputs = experiment.network.clone().logits(experiment.test.x).numpy()
        assessment = assessor.against_start(assessment, outputs)
    return Training(recording, history, assessment), run, assessor
