"""Each client's noise, where one person's risk adds up over all the clients that hold them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from fedpriv.accounting.accountants import account, ceiling, noise_for_epsilon
from fedpriv.accounting.pairs import Step, compose
from fedpriv.accounting.search import least_noise

Clients = tuple[int, ...]
Risk = Callable[[Sequence[Clients], Sequence[float]], float]
"""From sets of clients and each client's noise, to the largest share of the allowed risk that a
person at one of those sets bears."""

_SPENT = 0.99  # a set of clients that has used this share has nothing left to hand on
_MOST_STAGES = 12
# The ledger accounts only so many persons tightly (see `ledger.py`), and each takes its time.
_MOST_TIGHT_SETS = 150
_MOST_TIGHT_SEARCHED = 40


class Spending(NamedTuple):
    """One client's steps over the whole run."""

    sample_rate: float
    steps: int


def share_noise(alone: Sequence[float], sets: Sequence[Clients], risk: Risk) -> list[float]:
    """Noise multipliers that hold to 1 the risk of a person at any of these sets of clients.

    `alone` is what each client would need if it shared nobody, and it keeps that if it is in no
    set. The others get one multiple of it: the least that every set allows. The clients of the sets
    that have then spent all keep their noise, and the rest are lowered again in the same way. So
    no client could take less noise unless another took more.
    """
    noises, factor = list(alone), max(map(len, sets), default=1) ** 0.5
    free = {client for each in sets for client in each}

    def scaled(factor: float) -> list[float]:
        return [
            float(f"{factor * alone[client]:.5g}") if client in free else noise
            for client, noise in enumerate(noises)
        ]

    def worst(factor: float) -> float:
        return risk(sets, scaled(factor))

    for _ in range(_MOST_STAGES):
        if not sets:
            break
        factor = least_noise(worst, 1, factor)
        noises = scaled(factor)
        used = [risk([each], noises) for each in sets]
        spent = _SPENT * max(used)
        free.difference_update(*(s for s, share in zip(sets, used, strict=True) if share >= spent))
        sets = [each for each in sets if not free.isdisjoint(each)]
    return noises


@lru_cache(maxsize=64)
def noise_for_persons(
    target_epsilon: float,
    spendings: tuple[Spending, ...],
    overlaps: frozenset[Clients],
    *,
    delta: float,
    accountant: str,
) -> tuple[float, ...]:
    """For clients that sample and clip persons: the noise that meets the target for everyone.

    With very many different overlaps it goes by Rényi DP, as the ledger then has to.
    """
    least = partial(noise_for_epsilon, target_epsilon, delta=delta, accountant=accountant)
    alone = [least(sample_rate=rate, steps=steps) for rate, steps in spendings]
    shared = [each for each in overlaps if len(each) > 1]
    largest = _largest(shared)
    is_tight = len(shared) <= _MOST_TIGHT_SETS and len(largest) <= _MOST_TIGHT_SEARCHED

    def epsilon(clients: Clients, noises: Sequence[float]) -> float:
        steps = compose(
            (Step(1 / noises[client], spendings[client].sample_rate), spendings[client].steps or 1)
            for client in clients
        )
        if is_tight:
            return account(steps, delta, accountant).epsilon
        return ceiling(steps, delta, accountant)

    def risk(sets: Sequence[Clients], noises: Sequence[float]) -> float:
        return max(epsilon(each, noises) for each in sets) / target_epsilon

    return tuple(share_noise(alone, largest, risk))


def _largest(overlaps: Collection[Clients]) -> list[Clients]:
    """The sets that lie within no other."""
    kept: list[Clients] = []
    containing: dict[int, list[frozenset[int]]] = defaultdict(list)
    for each in sorted(set(overlaps), key=lambda each: (-len(each), each)):
        members = frozenset(each)
        if not any(members <= other for other in containing[each[0]]):
            kept.append(each)
            for client in each:
                containing[client].append(members)
    return kept
