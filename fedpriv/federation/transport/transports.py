"""A transport opens the grid on which one federation runs."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager

from flwr.serverapp import Grid

from fedpriv.cores import ProcessPool, available_cores
from fedpriv.federation.clients.states import ClientStates
from fedpriv.federation.transport.grids import PoolGrid
from fedpriv.federation.transport.ray_pool import RayPool
from fedpriv.federation.transport.worker import Worker

Transport = Callable[[Worker, ClientStates], AbstractContextManager[Grid]]


@contextmanager
def in_process(worker: Worker, states: ClientStates) -> Iterator[Grid]:
    """On all cores, unless one GPU does the work or the clients have to stay in this process."""
    cores = available_cores()
    if cores == 1 or worker.node.clients.runs_in_driver or worker.device != "cpu":
        yield PoolGrid(worker, states, None)
        return
    with closing(ProcessPool(worker, cores)) as pool:
        yield PoolGrid(worker, states, pool)


@contextmanager
def on_ray(worker: Worker, states: ClientStates, *, most: int | None = None) -> Iterator[Grid]:
    """On the Ray cluster of the open session, with at most so many workers."""
    if worker.node.clients.runs_in_driver:
        yield PoolGrid(worker, states, None)
        return
    useful = worker.clients
    on_gpu = worker.device == "cuda"
    with closing(RayPool(worker, min(useful, most or useful), on_gpu=on_gpu)) as pool:
        yield PoolGrid(worker, states, pool, remote=True)
