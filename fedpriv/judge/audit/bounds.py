"""Lower bounds on ε from guesses at canaries' coins, all made in one run."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from scipy import special

from fedpriv.accounting import gaussian_epsilon

_FEWEST_GUESSES = 30
_LADDER_RATIO = 4
_MOST_RUNGS = 6
_NORMAL = NormalDist()


@dataclass(frozen=True)
class Tally:
    """Of the `guesses` most certain of all `canaries`, `correct` were right."""

    canaries: int
    guesses: int
    correct: int


def ladder(canaries: int) -> list[int]:
    """The numbers of guesses to try. They are fixed before any score or coin is seen."""
    span = max(canaries / _FEWEST_GUESSES, 1)
    rungs = min(1 + round(math.log(span, _LADDER_RATIO)), _MOST_RUNGS)
    return [round(count) for count in np.geomspace(canaries, canaries / span, rungs)]


def tallies(scores: np.ndarray, heads: np.ndarray) -> list[Tally]:
    """Ties keep the canaries' order, which the coins are independent of."""
    order = np.argsort(-np.abs(scores), kind="stable")
    right = np.cumsum(((scores > 0) == heads)[order])
    return [Tally(len(scores), count, int(right[count - 1])) for count in ladder(len(scores))]


def corrected(
    bound: Callable[[Tally, float, float], float],
    counts: list[Tally],
    delta: float,
    confidence: float,
) -> list[float]:
    """A bound from each tally, with the risk shared out so that the largest of them holds too."""
    return [bound(tally, delta, (1 - confidence) / len(counts)) for tally in counts]


def epsilon_lower(tally: Tally, delta: float, risk: float = 0.05) -> float:
    """The largest ε that the tally refutes, for any mechanism (Steinke, Nasr, Jagielski 2023)."""
    guesses, correct = tally.guesses, tally.correct
    if 2 * correct <= guesses:
        return 0.0
    counts = np.arange(guesses + 1)
    ways = -special.betaln(counts + 1, guesses - counts + 1) - math.log(guesses + 1)

    def refutes(epsilon: float) -> bool:
        # Under (ε, 0)-DP no guesser beats randomised response; δ adds the second term.
        masses = np.exp(ways + counts * epsilon - guesses * math.log1p(math.exp(epsilon)))
        just_below = np.cumsum(masses[:correct][::-1]) / counts[1 : correct + 1]
        return bool(masses[correct:].sum() + 2 * tally.canaries * delta * just_below.max() < risk)

    return _largest(refutes, math.log(guesses) + 1)


def epsilon_lower_gaussian(tally: Tally, delta: float, risk: float = 0.05) -> float:
    """The ε of the weakest Gaussian trade-off curve that the tally refutes.

    This is the f-DP audit of Mahloujifar, Melis and Chaudhuri (2024). It refutes a curve, not an
    ε, so a correct mechanism with another curve can score above its true ε.
    """
    canaries, guesses, correct = tally.canaries, tally.guesses, tally.correct
    if 2 * correct <= guesses:
        return 0.0

    def refutes(shift: float) -> bool:
        # Lower bounds on the chance that a canary is guessed right, and wrong, in runs with at
        # least `count` right guesses, were the tally as likely as `risk`. They cannot exceed the
        # chance that it is guessed at all.
        right, wrong = risk * correct / canaries, risk * (guesses - correct) / canaries
        for count in range(correct - 1, -1, -1):
            forced = _NORMAL.cdf(_NORMAL.inv_cdf(right) - shift) - wrong
            if forced <= 1e-9 * wrong:
                break
            right, wrong = right + forced * count / (guesses - count), wrong + forced
            if right + wrong > guesses / canaries:
                return True
        return False

    return gaussian_epsilon(_largest(refutes, 16.0), delta)


def epsilon_estimate(scores: np.ndarray, heads: np.ndarray, delta: float) -> float | None:
    """The ε of two Gaussians of one width fitted to the scores. It is not a bound."""
    ones, others = scores[heads], scores[~heads]
    if min(len(ones), len(others)) < 2:
        return None
    deviation = math.sqrt((ones.var(ddof=1) + others.var(ddof=1)) / 2)
    gap = max(float(ones.mean() - others.mean()), 0.0)
    return gaussian_epsilon(gap / deviation, delta) if gap < 1e6 * deviation else None


def _largest(refutes: Callable[[float], bool], high: float) -> float:
    """The largest value found to be refuted, or 0."""
    low = 0.0
    if refutes(low):
        while high - low > 2e-5:
            middle = (low + high) / 2
            low, high = (middle, high) if refutes(middle) else (low, middle)
    return low
