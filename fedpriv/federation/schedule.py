"""Who takes part in each round. It depends on the seed alone, never on the data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fedpriv.accounting import Event, Ledger, NoiseShareEvent
from fedpriv.mechanisms.aggregators import Aggregator, Sampling
from fedpriv.streams import Streams

_MOST_CALLED_OFF = 0.05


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
    separation: int | None = None
    """The fewest rounds between a client's turns. The clients are dealt into so many groups at
    random, and the rounds draw their cohorts from one group after another."""
    least_cohort: int = 1
    """A round that fewer clients come to is called off."""

    @classmethod
    def of(cls, sampling: Sampling, absent: frozenset[int], streams: Streams) -> "Schedule":
        """With cohorts of fixed size."""
        return cls(
            clients=sampling.clients,
            rounds=sampling.rounds,
            fraction=sampling.fraction,
            dropout=sampling.dropout,
            poisson=False,
            absent=absent,
            streams=streams,
            separation=sampling.min_separation and sampling.separation,
        )

    def suited_to(self, aggregator: Aggregator) -> "Schedule":
        return replace(
            self, poisson=aggregator.poisson_sampling, least_cohort=aggregator.least_cohort
        )

    @property
    def sampling(self) -> Sampling:
        """What an aggregator is built from."""
        return Sampling(
            self.clients,
            self.rounds,
            self.fraction,
            self.dropout,
            self.separation,
            count_turns=lambda: max(self.rounds_to_budget_for()),
        )

    @cached_property
    def cohort_size(self) -> int:
        # A schedule that stops early keeps the cohorts of the whole run.
        return replace(self.sampling, rounds=self.separation or 1).cohort

    def chosen(self, round_number: int) -> np.ndarray:
        if self._takes_everyone:
            return np.arange(self.clients)
        stream = self.streams.numpy("cohort", round_number)
        if self.poisson:
            return np.flatnonzero(stream.random(self.clients) < self.fraction)
        if not self.separation or self.separation == 1:
            return np.sort(stream.choice(self.clients, self.cohort_size, replace=False))
        group = self._shuffled[(round_number - 1) % self.separation :: self.separation]
        return np.sort(stream.permutation(group)[: self.cohort_size])

    def cohort(self, round_number: int) -> list[int]:
        """The chosen clients that do not drop out, in order."""
        chosen = self.chosen(round_number)
        if self.dropout:
            stays = self.streams.numpy("dropout", round_number).random(self.clients) >= self.dropout
            chosen = chosen[stays[chosen]]
        cohort = [client for client in chosen.tolist() if client not in self.absent]
        return cohort if len(cohort) >= self.least_cohort else []

    @property
    def is_constant(self) -> bool:
        """Whether every round has the same cohort."""
        return self._takes_everyone and not self.dropout

    @property
    def _takes_everyone(self) -> bool:
        return self.fraction == 1 and (self.separation or 1) == 1

    @cached_property
    def _shuffled(self) -> np.ndarray:
        return self.streams.numpy("groups").permutation(self.clients)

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
        if self.is_constant:
            counts[clients_of(1)] = self.rounds
            return counts.tolist()
        for round_number in range(1, self.rounds + 1):
            counts[clients_of(round_number)] += 1
        return counts.tolist()


def book_turns(ledger: Ledger, schedule: Schedule, turns: Sequence[tuple[Event, ...]]) -> None:
    """Book each client's events of one turn, for all the rounds that it will train in."""
    shares = {each for events in turns for each in events if isinstance(each, NoiseShareEvent)}
    # What a share of noise is worth depends on its round's cohort, unless that is always the least.
    if any(not schedule.is_constant or e.assured != len(schedule.cohort(1)) for e in shares):
        for number in range(1, schedule.rounds + 1):
            for client in schedule.cohort(number):
                ledger.book(client, turns[client], round_number=number)
    else:
        for client, rounds in enumerate(schedule.rounds_taken()):
            ledger.book(client, turns[client], rounds)


def called_off_warnings(schedule: Schedule) -> list[str]:
    """Say so if the secure sum refuses enough rounds to cost accuracy."""
    if schedule.least_cohort == 1 or not schedule.dropout:
        return []
    lost = sum(not schedule.cohort(number) for number in range(1, schedule.rounds + 1))
    if lost <= _MOST_CALLED_OFF * schedule.rounds:
        return []
    return [
        f"{lost:,} of {schedule.rounds:,} rounds are called off, since fewer than "
        f"{schedule.least_cohort:,} of their {schedule.cohort_size:,} clients come. Raise "
        "privacy.client_dp.max_dropout to train in them."
    ]
