"""The verdict that a score's interval earns. Games, limits, headlines and sweeps all ask here."""

from statistics import NormalDist
from typing import Literal

Verdict = Literal["leaks", "not_detected", "inconclusive"]
Size = Literal["slight", "moderate", "large"]
Interval = tuple[float, float]

MARGIN = 0.05
"""For `not_detected`, the whole interval has to lie this near to chance."""
AUDIT = "epsilon_lower"
"""The metric of an audit."""
REVERSIBLE = ("auc", "gain", "top1")
"""The metrics that an attacker can turn round, so that a score below chance is a leak too."""
STATISTICAL = (*REVERSIBLE, "accepted")
"""The metrics that luck can lift above chance. A recovered record is never luck."""
NO_CREDIT = (
    "Without the defences the same attack is inconclusive, so its failure here says nothing "
    "for them."
)
"""A result's note where its positive control lacked power, which more seeds can make up for."""

# Luck gives `leaks` 2.5% of the time above chance. This many times less is allowed below it, which
# keeps the two together under 5%.
_RARER_BELOW = 5


def verdict_of(
    score: float, interval: Interval, chance: float, *, reversible: bool = False
) -> Verdict:
    """From a 95% interval alone, before any doubt about the attack."""
    low, high = interval
    if low > chance or (reversible and is_below_chance(score, interval, chance)):
        return "leaks"
    is_near = chance - MARGIN <= low <= chance <= high <= chance + MARGIN
    return "not_detected" if is_near else "inconclusive"


def is_below_chance(score: float, interval: Interval, chance: float) -> bool:
    """Whether the score is too far below chance for luck, so that its reverse would be above."""
    return allowing_for(_RARER_BELOW, score, interval)[1] < chance


def allowing_for(tests: int, score: float, interval: Interval) -> Interval:
    """A 95% interval, widened to hold for all of so many tests at once (Bonferroni).

    Each side is stretched as that of a normal interval would be.
    """
    if tests <= 1:
        return interval
    stretch = NormalDist().inv_cdf(1 - 0.025 / tests) / NormalDist().inv_cdf(0.975)
    return score - stretch * (score - interval[0]), score + stretch * (interval[1] - score)


def highest_reading(metric: str, interval: Interval, chance: float) -> float:
    """The highest score that the interval allows an attacker who may read it backwards."""
    return max(interval[1], 2 * chance - interval[0]) if metric in REVERSIBLE else interval[1]


def size_of(metric: str, score: float, chance: float) -> Size:
    """By how much of the way from chance to a perfect score it has come: a fifth, or three.

    For an AUC the steps are at 0.6 and 0.8. Any recovered record is a large leak for its owner.
    """
    if metric not in STATISTICAL:
        return "large"
    share = abs(score - chance) / max(1 - chance if score > chance else chance or 1, 1e-9)
    return "slight" if share < 0.2 else "moderate" if share < 0.6 else "large"
