"""Scores with intervals, and the verdict that an interval earns."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from fedpriv.verdicts import MARGIN as MARGIN
from fedpriv.verdicts import Verdict, verdict_of


@dataclass(frozen=True)
class Estimate:
    score: float
    low: float
    high: float

    @property
    def interval(self) -> tuple[float, float]:
        return (self.low, self.high)


def verdict_for(estimate: Estimate, chance: float) -> Verdict:
    return verdict_of(estimate.score, estimate.interval, chance)


def proportion(successes: float, trials: int, confidence: float = 0.95) -> Estimate:
    """A share of independent trials, with Clopper and Pearson's exact interval."""
    tail = (1 - confidence) / 2
    failures = trials - successes
    low = special.betaincinv(successes, failures + 1, tail) if successes > 0 else 0.0
    high = special.betaincinv(successes + 1, failures, 1 - tail) if failures > 0 else 1.0
    return Estimate(successes / trials, float(low), float(high))


def mean(values: np.ndarray, confidence: float = 0.95) -> Estimate:
    """The mean of two or more independent values, with Student's interval."""
    count, centre = len(values), float(np.mean(values))
    quantile = special.stdtrit(count - 1, (1 + confidence) / 2)
    width = float(quantile * np.std(values, ddof=1) / math.sqrt(count))
    return Estimate(centre, centre - width, centre + width)


def with_control(estimate: Estimate, control: Estimate) -> Estimate:
    """Widen an interval by the error of the control that gives its chance level (Newcombe 1998)."""
    below = math.hypot(estimate.score - estimate.low, control.high - control.score)
    above = math.hypot(estimate.high - estimate.score, control.score - control.low)
    return Estimate(estimate.score, estimate.score - below, estimate.score + above)


def share_with_control(share: Estimate, control: Estimate) -> Estimate:
    """As `with_control`, for a score that lies between 0 and 1."""
    wide = with_control(share, control)
    return Estimate(wide.score, max(wide.low, 0.0), min(wide.high, 1.0))


def auc(members: np.ndarray, others: np.ndarray, confidence: float = 0.95) -> Estimate:
    """The chance that a member outscores a non-member, from independent units' scores.

    Each end is the wider of DeLong's and Newcombe's score interval: the first collapses on
    ties and on perfect separation, and the second assumes a shape for the scores.
    """
    placed, placed_against = _placements(members, others), _placements(others, members)
    score = float(placed.mean())
    z = float(special.ndtri((1 + confidence) / 2))
    width = z * math.sqrt(placed.var() / len(members) + placed_against.var() / len(others))
    truth = np.linspace(0, 1, 20_001)
    size = (len(members) + len(others)) / 2 - 1
    shape = 1 + size * ((1 - truth) / (2 - truth) + truth / (1 + truth))
    variance = truth * (1 - truth) * shape / (len(members) * len(others))
    plausible = truth[(truth - score) ** 2 <= z**2 * variance]
    low = min(score - width, plausible.min(initial=score))
    high = max(score + width, plausible.max(initial=score))
    return Estimate(score, max(0.0, float(low)), min(1.0, float(high)))


def _placements(scores: np.ndarray, against: np.ndarray) -> np.ndarray:
    """For each score, the share of `against` that it beats, with ties counted as half."""
    ordered = np.sort(against)
    beaten = np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right")
    return beaten / (2 * len(against))
