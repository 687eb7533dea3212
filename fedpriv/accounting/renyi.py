"""Rényi DP of sampled Gaussian steps (Mironov, Talwar and Zhang, 2019).

Divergences add up under composition, so they also give a cheap ceiling on the tight ε.
"""

import math
from functools import lru_cache

import numpy as np

from fedpriv.accounting.pairs import Composition, Step, directions, log_sum_exp

ORDERS = 1 + np.geomspace(1e-3, 1e5, 97)
_FARTHEST_PEAK = 200.0


def divergences(steps: Composition) -> np.ndarray:
    """The composition's Rényi divergence at each of `ORDERS`."""
    return sum((count * _on_ladder(step) for step, count in steps), np.zeros(len(ORDERS)))


def renyi_ceiling(steps: Composition, delta: float) -> float:
    return max(float((divergences(steps) + _ladder_offsets(delta)).min()), 0.0)


def renyi_epsilon(steps: Composition, delta: float) -> float:
    """ε at the best order, found on the ladder and then between its rungs."""
    best = int((divergences(steps) + _ladder_offsets(delta)).argmin())
    orders = np.linspace(ORDERS[max(best - 1, 0)], ORDERS[min(best + 1, len(ORDERS) - 1)], 65)
    total = np.sum([count * _divergence(step, orders) for step, count in steps], axis=0)
    between = max(float((total + _offsets(orders, delta)).min()), 0.0)
    return min(between, renyi_ceiling(steps, delta))


def renyi_deltas(total: np.ndarray, epsilons: np.ndarray) -> np.ndarray:
    """δ at each ε, from divergences at `ORDERS`."""
    log_deltas = (ORDERS - 1) * (total + _ladder_offsets(1.0) - epsilons[:, None])
    return np.exp(np.clip(log_deltas.min(axis=1), -700, 0))


def _offsets(orders: np.ndarray, delta: float) -> np.ndarray:
    """What turns each order's divergence into an ε (Canonne, Kamath and Steinke, 2020)."""
    return np.log1p(-1 / orders) - (math.log(delta) + np.log(orders)) / (orders - 1)


@lru_cache(maxsize=16)
def _ladder_offsets(delta: float) -> np.ndarray:
    return _offsets(ORDERS, delta)


@lru_cache(maxsize=8192)
def _on_ladder(step: Step) -> np.ndarray:
    return _divergence(step, ORDERS)


def _divergence(step: Step, orders: np.ndarray) -> np.ndarray:
    """By the trapezoid rule, which converges geometrically on these analytic integrands.

    An order whose integrand peaks too far out takes no credit for sampling.
    """
    reach = step.reach
    result = orders * (reach * reach / 2)
    near = orders * reach <= _FARTHEST_PEAK
    if step.sample_rate == 1 or not near.any():
        return result
    spacing = min(0.5 / reach, 0.8 / math.sqrt(1 + _FARTHEST_PEAK * reach / 4), 0.5)
    x = np.arange(-10, orders[near].max() * reach + 10, spacing)
    log_cell = math.log(spacing / math.sqrt(2 * math.pi)) - x**2 / 2
    slopes = orders[near] - 1
    # For one member, removal is known to be the worse direction.
    pairs = directions(step)[: 1 if step.replace or step.members == 1 else 2]
    moments = [
        log_sum_exp(log_cell + pair.upper.log_ratio(x) + slopes[:, None] * pair.loss(x))
        for pair in pairs
    ]
    round_off = 1e-14
    sampled = (np.maximum(np.max(moments, axis=0), 0) + round_off) / slopes
    result[near] = np.minimum(result[near], sampled)
    return result
