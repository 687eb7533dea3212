"""A transport opens the grid on which one federation runs."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager

from flwr.serverapp import Grid

from fedpriv.cores import ProcessPool, available_cores
from fedpriv.federation.client_states import ClientStates
from fedpriv.federation.grids import PoolGrid
from fedpriv.federation.members import Members
from fedpriv.federation.worker import Worker

Transport = Callable[[Members, ClientStates], AbstractContextManager[Grid]]


@contextmanager
def in_process(members: Members, states: ClientStates) -> Iterator[Grid]:
    """On all cores, unless one GPU does the work or an adversary has to keep its state here."""
    worker, cores = Worker(members), available_cores()
    if cores == 1 or members.adversaries or members.network.device.type != "cpu":
        yield PoolGrid(worker, states, None)
        return
    with closing(ProcessPool(worker, cores)) as pool:
        yield PoolGrid(worker, states, pool)
