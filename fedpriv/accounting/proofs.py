"""From the events of a client or the server to what each mechanism proves about one unit."""

import heapq
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fedpriv.accounting.accountants import Bound, account, ceiling, profile
from fedpriv.accounting.bookings import Bookings, History
from fedpriv.accounting.declarations import Declaration
from fedpriv.accounting.events import CorrelatedEvent, Event, GaussianEvent, SparseVectorEvent
from fedpriv.accounting.pairs import Composition, Step, compose
from fedpriv.accounting.renyi import divergences, renyi_deltas
from fedpriv.accounting.tradeoff import EPSILONS, TradeOff, pure_deltas

NO_NOISE = 1e-100  # below this the accountant's squares would overflow
_FEW = 4  # up to this many units are all accounted tightly, without ranking them first


class Proof(NamedTuple):
    """All that one mechanism spent on one unit: Gaussian steps, or a pure ε."""

    mechanism: Declaration
    steps: Composition = ()
    pure_epsilon: float = 0.0

    def bound(self, delta: float, accountant: str) -> Bound:
        if self.mechanism.pure:
            return Bound(self.pure_epsilon, "naive")
        return account(self.steps, delta, accountant)

    def ceiling(self, delta: float, accountant: str) -> float:
        return ceiling(self.steps, delta, accountant) if self.steps else self.pure_epsilon

    def profile(self) -> np.ndarray:
        return profile(self.steps) if self.steps else pure_deltas(self.pure_epsilon)


Proofs = tuple[Proof, ...]
"""Alternative proofs about one unit. Each holds, so the best one counts."""


def covering(history: History, mechanism: Declaration) -> Counter[Event] | None:
    """The mechanism's events, or None if any round went without it or without its noise."""
    found: Counter[Event] = Counter()
    for events, rounds in history.items():
        own = [event for event in events if event.declaration == mechanism]
        if not own or any(is_noiseless(event) for event in own):
            return None
        for event in own:
            found[event] += rounds
    return found


def is_noiseless(event: Event) -> bool:
    return isinstance(event, GaussianEvent) and event.noise_multiplier < NO_NOISE


def client_proof(mechanism: Declaration, history: History, unit: str, records: int) -> Proof | None:
    """For a unit with so many records at the client that has this history."""
    events = covering(history, mechanism)
    if events is None:
        return None
    steps, pure_epsilon = [], 0.0
    for event, times in events.items():
        if isinstance(event, SparseVectorEvent):
            pure_epsilon += event.epsilon_per_upload * event.uploads * times
        elif isinstance(event, GaussianEvent):
            steps.append((_client_step(event, unit, records), event.steps * times))
    return Proof(mechanism, compose(steps), pure_epsilon) if pure_epsilon < 1 / NO_NOISE else None


def joined(mechanism: Declaration, parts: Iterable[Proof | None]) -> Proof | None:
    """For a unit that is spread over several clients, from the proof at each."""
    steps: list[tuple[Step, int]] = []
    pure_epsilon = 0.0
    for part in parts:
        if part is None:
            return None
        steps += part.steps
        pure_epsilon += part.pure_epsilon
    return Proof(mechanism, compose(steps), pure_epsilon)


def _client_step(event: GaussianEvent, unit: str, records: int) -> Step:
    shift, rate = event.sensitivity / event.noise_multiplier, event.sample_rate
    if event.declaration.unit == "participant":
        return Step(shift)
    if event.declaration.unit == "person":
        # Without one record, its person is still sampled, and the clipped gradient of the others
        # may point the opposite way.
        return Step(shift, rate, replace=unit == "record")
    if event.sensitivity == 1 or records == 1:
        return Step(shift, rate, records)
    # A clipped batch mean moves no further for several records than for one.
    return Step(shift, 1 - (1 - rate) ** records)


def cohort_proof(
    mechanism: Declaration, bookings: Bookings, *, clients: int, replace: bool
) -> Proof | None:
    """From the server's history, for a unit that adds or replaces so many clients' updates."""
    events = covering(bookings.server.history, mechanism)
    if events is None:
        return None
    for event, rounds in events.items():
        if isinstance(event, CorrelatedEvent):
            # The sensitivity is that of one matrix, which has to span the run.
            if len(events) > 1 or rounds != bookings.server.rounds:
                return None
            reach = event.blt.sensitivity(rounds, bookings.separation(event.min_separation))
            shift = reach * event.sensitivity / event.noise_multiplier
            return Proof(mechanism, compose([(Step(shift, 1.0, clients, replace), 1)]))
    steps = [
        (Step(e.sensitivity / e.noise_multiplier, e.sample_rate, clients, replace), e.steps * times)
        for e, times in events.items()
        if isinstance(e, GaussianEvent)
    ]
    return Proof(mechanism, compose(steps))


def undominated(units: Iterable[Proofs]) -> tuple[Proofs, ...]:
    """The distinct units. Of those that differ only in one unsampled step's size, the worst."""
    kept: dict[object, Proofs] = {}
    for proofs in units:
        steps = proofs[0].steps if len(proofs) == 1 else ()
        if len(steps) != 1 or steps[0][0].sample_rate < 1:
            kept[proofs] = proofs
            continue
        key = (proofs[0].mechanism, steps[0][1])
        if key not in kept or kept[key][0].steps[0][0].reach < steps[0][0].reach:
            kept[key] = proofs
    return tuple(kept.values())


def best(proofs: Proofs, delta: float, accountant: str) -> tuple[Bound, Proof]:
    return min(((p.bound(delta, accountant), p) for p in proofs), key=lambda x: x[0].epsilon)


@lru_cache(maxsize=8)
def worst_bound(
    units: tuple[Proofs, ...], delta: float, accountant: str, budget: int
) -> tuple[Bound, Proof]:
    """The largest ε over the units, with at most `budget` of them accounted tightly."""
    if len(units) <= min(budget, _FEW):
        return max((best(proofs, delta, accountant) for proofs in units), key=_epsilon)
    ranked = heapq.nlargest(budget + 1, (_cheapest(proofs, delta, accountant) for proofs in units))
    worst = best(ranked[0][2], delta, accountant)
    for rank, (at_most, proof, proofs) in enumerate(ranked):
        if at_most <= worst[0].epsilon:
            break
        if rank == budget:
            note = "Too many units differ to account for each tightly, so it fell back to rdp."
            return Bound(at_most, "rdp" if accountant == "prv" else accountant, note), proof
        worst = max(worst, best(proofs, delta, accountant), key=_epsilon)
    return worst


@lru_cache(maxsize=8)
def worst_curve(units: tuple[Proofs, ...], delta: float, budget: int) -> TradeOff:
    """The curve that bounds every unit's. Rényi DP bounds those that are far from the worst."""
    if len(units) <= min(budget, _FEW):
        return TradeOff.worst(map(_best_profile, units))
    ranked = sorted((_cheapest(proofs, delta, "prv") for proofs in units), reverse=True)
    rest = np.maximum.accumulate([divergences(proof.steps) for _, proof, _ in ranked[::-1]])[::-1]
    worst = pure_deltas(0.0)
    for rank, (_, _, proofs) in enumerate(ranked):
        if rank == budget or (rank and renyi_deltas(rest[rank], EPSILONS[:1])[0] <= worst[0]):
            pure = max(proof.pure_epsilon for _, proof, _ in ranked[rank:])
            return TradeOff.worst([worst, renyi_deltas(rest[rank], EPSILONS), pure_deltas(pure)])
        worst = np.maximum(worst, _best_profile(proofs))
    return TradeOff.worst([worst])


def _best_profile(proofs: Proofs) -> np.ndarray:
    return np.min([proof.profile() for proof in proofs], axis=0)


def _cheapest(proofs: Proofs, delta: float, accountant: str) -> tuple[float, Proof, Proofs]:
    return min((proof.ceiling(delta, accountant), proof, proofs) for proof in proofs)


def _epsilon(found: tuple[Bound, Proof]) -> float:
    return found[0].epsilon
