"""Use every available core, one thread a process, with results in a fixed order."""

from fedpriv.cores.limits import available_cores, limited_to, one_thread
from fedpriv.cores.pool import Lost, Pool, outcome_of
from fedpriv.cores.processes import ProcessPool, can_fork, parallel_map

__all__ = [
    "Lost",
    "Pool",
    "ProcessPool",
    "available_cores",
    "can_fork",
    "limited_to",
    "one_thread",
    "outcome_of",
    "parallel_map",
]
