"""A secret's rank among the candidates, its exposure, and the most that a proof allows of both.

Exposure is log₂ of the number of candidates, less log₂ of the rank (Carlini et al. 2019).
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from fedpriv.accounting import Ledger


@dataclass(frozen=True, eq=False)
class Ranks:
    """For each secret, the best and the worst place that it shares with equal scores, from 1.

    Every figure is its mean over those places, so a tie is neither a find nor a miss.
    """

    best: np.ndarray
    worst: np.ndarray
    among: int

    @staticmethod
    def of(own: np.ndarray, others: np.ndarray) -> "Ranks":
        """From each secret's score, and a row of the other candidates' scores."""
        above, reached = ((others > own[:, None]).sum(axis=1), (others >= own[:, None]).sum(axis=1))
        return Ranks(above + 1, reached + 1, others.shape[1] + 1)

    @property
    def middle(self) -> np.ndarray:
        return np.asarray((self.best + self.worst) / 2)

    @property
    def beaten(self) -> np.ndarray:
        """The share of the other candidates that score lower."""
        return (self.among - self.middle) / (self.among - 1)

    @property
    def first(self) -> np.ndarray:
        return np.asarray((self.best == 1) / self.worst)

    @property
    def exposure(self) -> np.ndarray:
        logs = special.gammaln(self.worst + 1) - special.gammaln(self.best)
        mean = logs / (self.worst - self.best + 1) / math.log(2)
        return np.asarray(np.maximum(math.log2(self.among) - mean, 0))


def chance_exposure(among: int) -> float:
    """The mean over all ranks. It tends to 1 / ln 2 = 1.44 bits as the candidates grow."""
    return float(Ranks(np.array([1]), np.array([among]), among).exposure[0])


@dataclass(frozen=True, kw_only=True)
class Allowed:
    """The highest expected values, for any attacker."""

    auc: float
    exposure: float
    first: float


def allowed_by(ledger: Ledger, observer: str, *, repeats: int, among: int) -> Allowed | None:
    """None where no guarantee holds against this observer.

    Without a secret's texts, its rank is uniform. Adding one text can raise the chance of a rank
    or a better one no further than the record's trade-off curve, so the curve is applied once for
    each repeat. All the repeats are one person's and one participant's, whose curves apply once.
    """
    spaced = np.concatenate([np.geomspace(1, among, 300), np.linspace(1, among, 1000)])
    ranks = np.unique(spaced.round().astype(np.int64))
    limits = []
    for unit, steps in (("record", repeats), ("person", 1), ("participant", 1)):
        if (curve := ledger.curve(unit, observer)) is not None:
            reached = ranks / among
            for _ in range(steps):
                reached = curve.max_tpr(reached)
            limits.append(reached)
    if not limits:
        return None
    chances = np.diff(np.min(limits, axis=0), prepend=0)
    # Between two ranks of the grid, all of the chance goes to the best.
    best = np.append(1, ranks[:-1] + 1)
    places = Ranks(best, best, among)
    return Allowed(
        auc=min(float(chances @ places.beaten), 1.0),
        exposure=float(chances @ places.exposure),
        first=float(chances[0]),
    )
