"""The CPU time of a client's turn, batched and one by one, in variants of the cross-device job.

It includes the turn's messages, clipping, summing and booking, in one process on one thread.
A worker's first turn of a client also prepares that client's records, so it is given apart.
"""

import statistics
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from measure import HERE

from fedpriv import load_scenario
from fedpriv.cores import one_thread
from fedpriv.experiments.from_scenario import prepare
from fedpriv.federation.experiment import Experiment
from fedpriv.federation.transport.grids import PoolGrid

VARIANTS = {
    "the job as it is": (),
    "noise at the client": ("privacy.client_dp.noise_at=client",),
    "three epochs with momentum": ("training.epochs=3", "training.momentum=0.5"),
    "real writers, of unequal sizes": ("partition.kind=by_owner", "partition.clients=500"),
    "clients of 180 digits": ("partition.clients=300", "partition.records_per_client=180"),
    "logistic regression": ("model.name=logistic",),
}
_REPEATS = 3


class Turns(NamedTuple):
    """In milliseconds."""

    first: float
    later: float


def _rounds(experiment: Experiment, clients: str) -> Iterator[float]:
    """The same round on the same worker again and again, as milliseconds a turn."""
    training = experiment.training.model_copy(update={"clients": clients})
    experiment = replace(experiment, training=training)
    grid = PoolGrid(experiment.worker(), None, None)
    for _ in range(1 + _REPEATS):
        server, started = experiment.server(), time.process_time()
        server.run(grid)
        yield 1000 * (time.process_time() - started) / server.clients_trained


def compare() -> Iterator[tuple[str, Turns, Turns]]:
    """Each variant's name, and its batched and its sequential turns."""
    for name, overrides in VARIANTS.items():
        scenario = load_scenario(HERE / "jobs/cross_device.yaml", ["rounds=1", *overrides])
        with one_thread():
            experiment = prepare(scenario).experiment
            kinds = (_rounds(experiment, clients) for clients in ("batched", "sequential"))
            pairs = list(zip(*kinds, strict=True))
        batched, sequential = (
            Turns(first, statistics.median(later)) for first, *later in zip(*pairs, strict=True)
        )
        yield name, batched, sequential
