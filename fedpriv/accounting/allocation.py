"""Each client's noise, where one person's risk adds up over all the clients that hold them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from fedpriv.accounting.accountants import account, ceiling, noise_for_epsilon
from fedpriv.accounting.pairs import Composition, Step, compose
from fedpriv.accounting.search import least_noise

Clients = tuple[int, ...]
Risk = Callable[[Clients, Sequence[float]], float]
"""For a person at these clients, with each client's noise: the share of the allowed risk."""

_SPENT = 0.99  # a set of clients that has used this share has nothing left to hand on
_MOST_STAGES = 12
# The ledger accounts only so many persons tightly (see `ledger.py`), and each takes its time.
_MOST_TIGHT_SETS = 150
_MOST_TIGHT_SEARCHED = 40


class Spending(NamedTuple):
    """One client's steps over the whole run."""

    sample_rate: float
    steps: int


def share_noise(alone: Sequence[float], overlaps: Collection[Clients], risk: Risk) -> list[float]:
    """Noise multipliers that hold the risk of a person at any of `overlaps` to 1.

    `alone` is what each client would need if it shared nobody, and it keeps that if so. The others
    get one multiple of it: the least that every set allows. The clients of the sets that have
    then spent all keep their noise, and the rest are lowered again in the same way. So no client
    could take less noise unless another took more.
    """
    noises, sets = list(alone), _largest(overlaps)
    free, factor = {client for each in sets for client in each}, 1.0

    def scaled(factor: float) -> list[float]:
        return [
            float(f"{factor * alone[client]:.5g}") if client in free else noise
            for client, noise in enumerate(noises)
        ]

    def worst(factor: float) -> float:
        tried = scaled(factor)
        return max(risk(each, tried) for each in sets)

    for stage in range(_MOST_STAGES):
        if not sets:
            break
        # Many small steps cost as one Gaussian step, whose squared shifts add up.
        factor = least_noise(worst, 1, factor if stage else max(map(len, sets)) ** 0.5)
        noises = scaled(factor)
        used = [risk(each, noises) for each in sets]
        for each, share in zip(sets, used, strict=True):
            if share >= _SPENT * max(used):
                free -= set(each)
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
    is_tight = len(shared) <= _MOST_TIGHT_SETS and len(_largest(shared)) <= _MOST_TIGHT_SEARCHED

    def epsilon(steps: Composition) -> float:
        if is_tight:
            return account(steps, delta, accountant).epsilon
        return ceiling(steps, delta, accountant)

    def risk(clients: Clients, noises: Sequence[float]) -> float:
        steps = (
            (Step(1 / noises[client], spendings[client].sample_rate), spendings[client].steps or 1)
            for client in clients
        )
        return epsilon(compose(steps)) / target_epsilon

    return tuple(share_noise(alone, shared, risk))


def _largest(overlaps: Collection[Clients]) -> list[Clients]:
    """The sets of several clients that lie within no other."""
    kept: list[Clients] = []
    containing: dict[int, list[frozenset[int]]] = defaultdict(list)
    for each in sorted(set(overlaps), key=lambda each: (-len(each), each)):
        members = frozenset(each)
        if len(each) > 1 and not any(members <= other for other in containing[each[0]]):
            kept.append(each)
            for client in each:
                containing[client].append(members)
    return kept
