"""Take over Flower's sampling of nodes while a strategy writes its messages.

The schedule draws each cohort, so that the ledger and the attacks know it. Flower's `sample_nodes`
would sample from that cohort again, or wait for ever for nodes that will not come.
"""

import random
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg, Strategy, fedavg, strategy_utils

from fedpriv.federation.strategies.wrappers import users_functions, with_wrapped

_SAMPLE_NODES = strategy_utils.sample_nodes
_WHOLE_COHORT = {"fraction_train": 1.0, "min_train_nodes": 1, "min_available_nodes": 1}


@dataclass(frozen=True, kw_only=True)
class Draw:
    """One call of `sample_nodes`."""

    needed: int
    """Flower would wait until so many nodes were connected."""
    nodes: tuple[int, ...]


class Sampler:
    """With `whole_cohort`, every node on the grid is drawn; otherwise as many as are asked for."""

    def __init__(self, strategy: Strategy, *, whole_cohort: bool) -> None:
        self._whole_cohort = whole_cohort
        self._averagers = [each for each in with_wrapped(strategy) if isinstance(each, FedAvg)]
        own = [function.__globals__ for function in users_functions(strategy)]
        names = {id(each): each for each in (vars(fedavg), vars(strategy_utils), *own)}
        self.namespaces = list(names.values())

    @contextmanager
    def installed(self) -> Iterator[list[Draw]]:
        """Gives the list of the draws that are made meanwhile."""
        draws: list[Draw] = []

        def sample_nodes(
            grid: Grid, min_available_nodes: int, sample_size: int
        ) -> tuple[list[int], list[int]]:
            nodes = list(grid.get_node_ids())
            size = min(sample_size, len(nodes))
            drawn = random.sample(nodes, len(nodes) if self._whole_cohort else size)
            draws.append(Draw(needed=max(min_available_nodes, sample_size), nodes=tuple(drawn)))
            return drawn, nodes

        with ExitStack() as stack:
            stack.enter_context(replaced(self.namespaces, _SAMPLE_NODES, sample_nodes))
            # A subclass may read these settings in sampling code of its own.
            for each in self._averagers if self._whole_cohort else ():
                own = {name: value for name, value in vars(each).items() if name in _WHOLE_COHORT}
                stack.callback(vars(each).update, own)
                vars(each).update({name: _WHOLE_COHORT[name] for name in own})
            yield draws


@contextmanager
def replaced(namespaces: Iterable[dict[str, Any]], old: object, new: object) -> Iterator[None]:
    """Meanwhile each global name for `old` in these modules means `new`."""
    places = [(each, name) for each in namespaces for name, value in each.items() if value is old]
    try:
        for namespace, name in places:
            namespace[name] = new
        yield
    finally:
        for namespace, name in places:
            namespace[name] = old
