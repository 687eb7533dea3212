"""Who takes part in each round. It depends on the seed alone, never on the data."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fedpriv.streams import Streams


@dataclass(frozen=True, kw_only=True)
class Schedule:
    clients: int
    rounds: int
    fraction: float
    dropout: float
    poisson: bool
    """Choose each client independently, where the aggregator's proof assumes that."""
    absent: frozenset[int]
    streams: Streams

    @property
    def cohort_size(self) -> int:
        return max(1, round(self.fraction * self.clients))

    def chosen(self, round_number: int) -> np.ndarray:
        if self.fraction == 1:
            return np.arange(self.clients)
        stream = self.streams.numpy("cohort", round_number)
        if self.poisson:
            return np.flatnonzero(stream.random(self.clients) < self.fraction)
        return np.sort(stream.choice(self.clients, self.cohort_size, replace=False))

    def cohort(self, round_number: int) -> list[int]:
        """The chosen clients that do not drop out, in order."""
        chosen = self.chosen(round_number)
        if self.dropout:
            stays = self.streams.numpy("dropout", round_number).random(self.clients) >= self.dropout
            chosen = chosen[stays[chosen]]
        return [client for client in chosen.tolist() if client not in self.absent]

    def rounds_taken(self) -> list[int]:
        return self._count(self.cohort)

    def rounds_to_budget_for(self) -> list[int]:
        """The rounds over which a client spreads a target ε.

        It cannot foresee its dropouts. Nor may its noise depend on a sample that a proof needs
        to stay secret, so under Poisson sampling it budgets for every round.
        """
        return [self.rounds] * self.clients if self.poisson else self._count(self.chosen)

    def _count(self, clients_of: Callable[[int], np.ndarray | list[int]]) -> list[int]:
        counts = np.zeros(self.clients, dtype=np.int64)
        if self.fraction == 1 and not self.dropout:  # every round is alike
            counts[clients_of(1)] = self.rounds
            return counts.tolist()
        for round_number in range(1, self.rounds + 1):
            counts[clients_of(round_number)] += 1
        return counts.tolist()
