"""What a guarantee means for an attacker: the best true-positive rate at each false one."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import overload

import numpy as np

EPSILONS = np.append(0.0, np.geomspace(1e-4, 700, 1200))
_LARGEST_GROUP = 32
"""Each member of a group costs a pass over the curve, and a larger one is given no bound."""


@dataclass(frozen=True)
class TradeOff:
    """Upper bounds on any attacker, whichever of the two worlds it calls positive."""

    deltas: tuple[float, ...]
    """The mechanism is (ε, δ)-DP with each of `EPSILONS` and its δ here."""

    @staticmethod
    def worst(profiles: Iterable[np.ndarray]) -> "TradeOff":
        deltas = np.zeros(len(EPSILONS))
        for profile in profiles:
            np.maximum(deltas, profile, out=deltas)
        return TradeOff(tuple(np.minimum(deltas, 1).tolist()))

    @property
    def max_advantage(self) -> float:
        """The largest TPR − FPR."""
        return self.deltas[0]

    @property
    def max_auc(self) -> float:
        # The midpoint rule never underestimates the area below a concave curve.
        edges = np.linspace(0, 1, 501) ** 3
        return min(float(self.max_tpr((edges[1:] + edges[:-1]) / 2) @ np.diff(edges)), 1.0)

    def for_group(self, size: int) -> "TradeOff":
        """For so many units that change together: the curve, applied once for each."""
        if size <= 1:
            return self
        if size > _LARGEST_GROUP:
            return TradeOff((1.0,) * len(EPSILONS))
        edges = np.union1d(np.geomspace(1e-9, 1, 400), np.linspace(0, 1, 1001))
        reached = edges[1:]
        for _ in range(size):
            reached = self.max_tpr(reached)
        # Between two edges, the TPR is at most that of the upper, and the FPR at least the lower.
        return TradeOff.worst([(reached - np.exp(EPSILONS)[:, None] * edges[:-1]).max(axis=1)])

    @overload
    def max_tpr(self, fpr: float) -> float: ...
    @overload
    def max_tpr(self, fpr: np.ndarray) -> np.ndarray: ...
    def max_tpr(self, fpr: float | np.ndarray) -> float | np.ndarray:
        rates, deltas = np.asarray(fpr, dtype=float)[..., None], np.array(self.deltas)
        steep = np.exp(EPSILONS) * rates + deltas
        flat = 1 - np.exp(-EPSILONS) * (1 - deltas - rates)
        bound = np.minimum(np.minimum(steep, flat).min(axis=-1), 1.0)
        return bound if bound.ndim else float(bound)


def pure_deltas(epsilon: float) -> np.ndarray:
    """δ at each of `EPSILONS` for the worst mechanism that is (epsilon, 0)-DP."""
    return -np.expm1(np.minimum(EPSILONS - epsilon, 0)) / (1 + np.exp(-epsilon))
