"""True-positive rates at low false-positive rates, with their counts and intervals."""

import math

import numpy as np
from scipy import special

from fedpriv.judge import statistics
from fedpriv.results import LowFprRate

RATES = (0.001, 0.01, 0.02, 0.05)


def tpr_at(members: np.ndarray, others: np.ndarray, fpr: float) -> float | None:
    """The best TPR within that FPR; None if one false positive would already exceed it."""
    rate = rate_at(members, others, fpr)
    return rate.tpr if rate else None


def low_fpr_rates(members: np.ndarray, others: np.ndarray, confidence: float) -> list[LowFprRate]:
    """Those of the usual rates that there are enough non-members to measure."""
    return [rate for fpr in RATES if (rate := rate_at(members, others, fpr, confidence))]


def rate_at(
    members: np.ndarray, others: np.ndarray, fpr: float, confidence: float = 0.95
) -> LowFprRate | None:
    """The interval spends half of its risk on where the threshold for that FPR really lies, by the
    non-members' order statistics, and half on the share of members above it."""
    count, risk = len(others), (1 - confidence) / 2
    allowed = math.floor(fpr * count + 1e-9)
    if not allowed:
        return None
    descending = np.sort(others)[::-1]
    # at_most[k] is the chance that no more than k non-members lie above the true threshold.
    at_most = special.bdtr(np.arange(count), count, fpr)
    strict, lenient = np.searchsorted(at_most, [risk / 2, 1 - risk / 2], side="right") - [1, 0]
    low, high = 0.0, 1.0
    if strict >= 0:
        low = statistics.proportion(
            np.sum(members > descending[strict]), len(members), 1 - risk
        ).low
    if lenient < count:
        above = np.sum(members >= descending[lenient])
        high = statistics.proportion(above, len(members), 1 - risk).high
    found = int(np.sum(members > descending[allowed]))
    return LowFprRate(
        fpr=fpr,
        tpr=found / len(members),
        interval=(low, high),
        found=found,
        members=len(members),
        false_positives=int(np.sum(others > descending[allowed])),
        non_members=count,
    )
