"""Test a model on the test split. Workers compute its outputs, and the task scores them."""

import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, cast

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.serverapp import Grid

from fedpriv.errors import RunError
from fedpriv.federation import wire
from fedpriv.federation.clients.base import LOCAL_MODEL, Download
from fedpriv.models import Network, predict
from fedpriv.records import Records
from fedpriv.tasks.losses import build_loss
from fedpriv.training.defended import with_local_layers

if TYPE_CHECKING:
    from fedpriv.federation.experiment import Experiment

_SHARD = "test-shard"
_RECORDS_PER_SHARD = 2500
_MOST_SHARDS = 16


@dataclass(frozen=True)
class Score:
    utility: float
    """The task's own metric."""
    loss: float | None
    """None where it is not finite."""
    main: float
    """The metric that was asked for."""


def _shard_count(experiment: "Experiment") -> int:
    """The test split is cut in fixed parts, so that several workers can evaluate one model."""
    records, work = len(experiment.test), experiment.network.record_work
    return min(_MOST_SHARDS, records, -(-records * work // _RECORDS_PER_SHARD))


class Tester:
    """The workers' side."""

    def __init__(self, experiment: "Experiment") -> None:
        self._experiment = experiment
        self._loss = build_loss(experiment.training.loss, task=experiment.task)

    @cached_property
    def _network(self) -> Network:
        return self._experiment.network.clone()

    @cached_property
    def _shards(self) -> list[Records]:
        test = self._experiment.test
        parts = (np.array_split(each, _shard_count(self._experiment)) for each in (test.x, test.y))
        return [Records(x, y) for x, y in zip(*parts, strict=True)]

    def answer(self, download: Download) -> RecordDict:
        shard = download.config.get(_SHARD)
        test = self._experiment.test if shard is None else self._shards[shard]
        initial, defence = self._experiment.initial, self._experiment.defence
        start = download.start(initial)
        self._network.load(with_local_layers(start, defence, download.memory(), initial))
        outputs, loss = predict(self._network, test, self._loss)
        metrics = MetricRecord({"loss": loss, wire.RECORD_COUNT: len(test)})
        return RecordDict({wire.ARRAYS: wire.pack(outputs.ravel()), wire.METRICS: metrics})


def score_model(
    experiment: "Experiment",
    weights: np.ndarray,
    grid: Grid,
    round_number: int,
    metric: str | None = None,
) -> Score:
    """The global model's score or, where clients have models of their own, their mean score."""
    task, targets, scores, losses = experiment.task, experiment.test.y, [], []
    other = task.metrics()[metric].compute if metric and metric != task.metric else None
    for outputs, loss in predictions(experiment, weights, grid, round_number):
        own = float(task.score(outputs, targets))
        scores.append((own, float(other(outputs, targets)) if other else own))
        losses.append(loss)
    if not np.isfinite(scores).all():
        raise RunError(
            f"The {metric or task.metric} is not finite after round {round_number}. "
            "Lower the learning rate."
        )
    own, main = map(statistics.mean, zip(*scores, strict=True))
    loss = sum(losses) / len(losses)
    return Score(own, loss if math.isfinite(loss) else None, main)


def predictions(
    experiment: "Experiment", weights: np.ndarray, grid: Grid, round_number: int
) -> Iterator[tuple[np.ndarray, float]]:
    """The global model's outputs on the test records and its mean loss, or each client's own."""
    test, names = experiment.test, experiment.split.names
    if not experiment.has_own_models:
        arrays = wire.pack(weights)
        contents = [
            RecordDict({wire.ARRAYS: arrays, wire.CONFIG: ConfigRecord({_SHARD: shard})})
            for shard in range(_shard_count(experiment))
        ]
    else:
        content = RecordDict({wire.CONFIG: ConfigRecord()})
        if experiment.traits.shares_model:
            content[wire.ARRAYS] = wire.pack(weights)
        contents = [content] * len(names)
    messages = [
        Message(content, index % len(names), MessageType.EVALUATE, group_id=str(index))
        for index, content in enumerate(contents)
    ]
    parts, total_loss, count = [], 0.0, 0
    for reply in wire.checked(grid.send_and_receive(messages), names, round_number):
        records = wire.record_count(reply)
        total_loss += cast(float, reply.content[wire.METRICS]["loss"]) * records
        count += records
        parts.append(wire.unpack_dense(cast(ArrayRecord, reply.content[wire.ARRAYS])))
        if count == len(test):  # one model's outputs are complete
            yield np.concatenate(parts).reshape(count, -1), total_loss / count
            parts, total_loss, count = [], 0.0, 0


def own_models(experiment: "Experiment", grid: Grid, clients: list[int]) -> dict[int, np.ndarray]:
    """The models that these clients have kept to themselves."""
    question = RecordDict({wire.CONFIG: ConfigRecord({LOCAL_MODEL: True})})
    messages = [Message(question, client, MessageType.QUERY) for client in clients]
    replies = wire.checked(
        grid.send_and_receive(messages), experiment.split.names, experiment.rounds
    )
    return {
        reply.metadata.src_node_id: wire.vector_of(reply, experiment.network.size).values
        for reply in replies
        if wire.ARRAYS in reply.content
    }
