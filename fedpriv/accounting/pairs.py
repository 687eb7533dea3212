"""The worst pair of output distributions for one Poisson-sampled Gaussian step.

Everything is in units of the noise's deviation. Without the protected unit the output is
N(0, 1). With it, the output is shifted once for each of its members that the step sampled.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

_MOST_COMPONENTS = 48
_NEGLIGIBLE_LOG_WEIGHT = -80.0


class Step(NamedTuple):
    shift: float
    """How far one member can move the output: sensitivity over noise multiplier."""
    sample_rate: float = 1.0
    members: int = 1
    """How many independently sampled contributions the protected unit has."""
    replace: bool = False
    """The members are there in both worlds, pulling in opposite directions."""

    @property
    def reach(self) -> float:
        """The distance between the two worlds when every member is sampled."""
        return self.shift * self.members * (2 if self.replace else 1)


Composition = tuple[tuple[Step, int], ...]
"""Each distinct step with how often it was taken, in a canonical order."""


def compose(steps: Iterable[tuple[Step, int]]) -> Composition:
    counts: dict[Step, int] = {}
    for step, count in steps:
        if count:
            counts[step] = counts.get(step, 0) + count
    return tuple(sorted(counts.items()))


def unsampled_shift(steps: Composition) -> float:
    """The shift of the one Gaussian step that equals these steps, had they sampled everyone."""
    return float(np.hypot.reduce([step.reach * count**0.5 for step, count in steps], initial=0))


@dataclass(frozen=True, eq=False)
class Mixture:
    """Unit Gaussians at `means`, with the logarithms of their weights."""

    means: np.ndarray
    log_weights: np.ndarray

    def mirrored(self) -> "Mixture":
        return Mixture(-self.means, self.log_weights)

    def log_ratio(self, x: np.ndarray) -> np.ndarray:
        """The log of the density at `x` over that of N(0, 1)."""
        offsets = self.log_weights - self.means**2 / 2
        return log_sum_exp(self.means[:, None] * x + offsets[:, None], axis=0)

    def masses(self, edges: np.ndarray) -> np.ndarray:
        """The probability between neighbouring edges, accurate far into both tails."""
        from scipy.special import ndtr

        total = np.zeros(len(edges) - 1)
        for mean, weight in zip(self.means, np.exp(self.log_weights), strict=True):
            above = edges > mean
            tails = ndtr(-np.abs(edges - mean))
            total += weight * (np.diff(np.where(above, -tails, tails)) + np.diff(above))
        return np.maximum(total, 0)

    def upper_quantile(self, log_tail: float) -> float:
        """A point with at most about exp(log_tail) of each component's mass above it."""
        depth = np.maximum(self.log_weights - log_tail, 0)
        return float((self.means + np.sqrt(2 * depth))[depth > 0].max())


@dataclass(frozen=True, eq=False)
class Pair:
    """Two distributions whose log density ratio, the privacy loss, grows with the output."""

    upper: Mixture
    lower: Mixture

    def loss(self, x: np.ndarray) -> np.ndarray:
        return self.upper.log_ratio(x) - self.lower.log_ratio(x)


def log_sum_exp(values: np.ndarray, axis: int = -1) -> np.ndarray:
    """SciPy's version checks so much that it would triple the accountant's time."""
    peak = values.max(axis=axis, keepdims=True)
    terms = np.exp(np.maximum(values - peak, -700))
    return np.log(terms.sum(axis=axis)) + peak.squeeze(axis)


@lru_cache(maxsize=256)
def directions(step: Step) -> tuple[Pair, Pair]:
    """The pair for removing the unit, and the pair for adding it."""
    present = _sampled_members(step)
    if step.replace:
        pair = Pair(present, present.mirrored())
        return pair, pair
    absent = Mixture(np.zeros(1), np.zeros(1))
    return Pair(present, absent), Pair(absent, present.mirrored())


def _sampled_members(step: Step) -> Mixture:
    from scipy.special import gammaln

    members, rate = step.members, step.sample_rate
    if rate == 1:
        return Mixture(np.array([step.shift * members]), np.zeros(1))
    counts = np.arange(members + 1)
    ways = gammaln(members + 1) - gammaln(counts + 1) - gammaln(members - counts + 1)
    log_weights = ways + counts * np.log(rate) + (members - counts) * np.log1p(-rate)
    if members >= _MOST_COMPONENTS:
        # Rounding a count up can only help the attacker, so fewer levels stay pessimistic.
        likely = counts[log_weights > _NEGLIGIBLE_LOG_WEIGHT]
        spread = np.linspace(likely[0], likely[-1], _MOST_COMPONENTS).round().astype(int)
        counts = np.union1d(spread, [members])
        log_weights = np.logaddexp.reduceat(log_weights, np.r_[0, counts[:-1] + 1])
    return Mixture(step.shift * counts, log_weights - log_sum_exp(log_weights))
