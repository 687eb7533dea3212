"""The CPU time of a client's turn, batched and one by one, in variants of the cross-device job.

It includes the turn's messages, clipping, summing and booking, in one process on one thread.
"""

import statistics
import time
from collections.abc import Iterator
from dataclasses import replace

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


def milliseconds_a_turn(experiment: Experiment, clients: str) -> float:
    training = experiment.training.model_copy(update={"clients": clients})
    experiment = replace(experiment, training=training)
    server, grid = experiment.server(), PoolGrid(experiment.worker(), None, None)
    started = time.process_time()
    server.run(grid)
    return 1000 * (time.process_time() - started) / server.clients_trained


def compare() -> Iterator[tuple[str, float, float]]:
    """Each variant's name, and the median milliseconds of a batched and of a sequential turn."""
    for name, overrides in VARIANTS.items():
        scenario = load_scenario(HERE / "jobs/cross_device.yaml", ["rounds=1", *overrides])
        with one_thread():
            experiment = prepare(scenario).experiment
            pairs = [
                [milliseconds_a_turn(experiment, clients) for clients in ("batched", "sequential")]
                for _ in range(_REPEATS)
            ]
        batched, sequential = map(statistics.median, zip(*pairs, strict=True))
        yield name, batched, sequential
