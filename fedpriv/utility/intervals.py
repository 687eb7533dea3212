"""95% intervals from bootstrap replicates, for one value and for a difference of two."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv, ndtri, stdtrit

from fedpriv.results import Difference

_TAIL = 0.025
_MOST_TRIALS_PER_UNIT = 4
"""An AUC or a balanced accuracy is about as precise as a share of 3 or 4 trials for each case."""


@dataclass(frozen=True, eq=False)
class Estimate:
    """A value on the test records, with its value on each resample of them."""

    value: float
    replicates: np.ndarray
    """NaN where a resample gives no value. Estimates from one test set share their resamples."""
    units: int
    """How many persons, or records, its precision rests on."""
    resolution: float = 0.0
    """For a metric with a bounded range: that range over the number of persons, or records."""

    def __sub__(self, other: "Estimate") -> "Estimate":
        units = min(self.units, other.units)
        replicates = self.replicates - other.replicates
        return Estimate(self.value - other.value, replicates, units, self.resolution)

    def __neg__(self) -> "Estimate":
        return Estimate(-self.value, -self.replicates, self.units, self.resolution)

    @property
    def variance(self) -> float:
        """Corrected for the bootstrap's bias in a small sample."""
        return float(np.nanvar(self.replicates, ddof=1)) * self.units / (self.units - 1)


def mean_of(estimates: Sequence[Estimate], weights: Sequence[float] | None = None) -> Estimate:
    """The weighted mean. A resample in which one of them has no value takes that one's own."""
    count = min(len(each.replicates) for each in estimates)
    filled = [np.nan_to_num(each.replicates[:count], nan=each.value) for each in estimates]
    return Estimate(
        float(np.average([each.value for each in estimates], weights=weights)),
        np.average(filled, axis=0, weights=weights),
        max(each.units for each in estimates),
        min(each.resolution for each in estimates),
    )


def interval(estimate: Estimate, lowest: float, highest: float) -> tuple[float, float]:
    """For a metric that lies between these bounds, either of which may be infinite."""
    value = estimate.value
    if math.isfinite(highest - lowest):
        width = highest - lowest
        ends = _of_share((value - lowest) / width, estimate.variance / width**2, estimate.units)
        return lowest + width * ends[0], lowest + width * ends[1]
    if math.isfinite(highest) and max(value, np.nanmax(estimate.replicates)) < highest:
        # The distance from the best value, such as 1 − R², is a ratio with a long upper tail.
        logs = np.log(highest - estimate.replicates)
        low, high = _unbounded(Estimate(math.log(highest - value), logs, estimate.units))
        return highest - math.exp(min(high, 700)), highest - math.exp(low)
    if lowest > 0 and value > 0:
        # A perplexity is e to the power of a mean.
        low, high = _unbounded(_log(estimate))
        return max(math.exp(low), lowest), min(math.exp(min(high, 700)), highest)
    low, high = _unbounded(estimate)
    return max(low, lowest), min(high, highest)


def as_difference(estimate: Estimate) -> Difference:
    return Difference(value=estimate.value, interval=_unbounded(estimate))


def as_fall(before: Estimate, after: Estimate) -> Difference:
    """`before` less `after`, for positive values that vary by factors, as perplexities do.

    The larger one's long upper tail would carry a symmetric interval past 0, however sure the
    ratio is. So the end near 0 is at least what the ratio and the larger value make certain.
    """
    if before.value < after.value:
        rise = as_fall(after, before)
        assert rise.interval is not None
        return Difference(value=-rise.value, interval=(-rise.interval[1], -rise.interval[0]))
    low, high = _unbounded(before - after)
    if (log_ratio := _unbounded(_log(before) - _log(after))[0]) > 0:
        low = max(low, -math.expm1(-log_ratio) * math.exp(_unbounded(_log(before))[0]))
    return Difference(value=before.value - after.value, interval=(low, high))


def over_seeds(differences: Sequence[Estimate]) -> Difference:
    """The mean difference. Its interval allows for the test records, and for the seeds' spread."""
    mean, seeds = mean_of(differences), len(differences)
    if seeds == 1:
        return as_difference(differences[0])
    between = float(np.var([each.value for each in differences], ddof=1)) / seeds
    within = max(mean.variance, mean.resolution**2)
    total = within + between
    if total == 0:
        return as_difference(mean)
    # Welch and Satterthwaite's degrees of freedom for a sum of two variances.
    freedom = 1 / ((within / total) ** 2 / (mean.units - 1) + (between / total) ** 2 / (seeds - 1))
    half = _t(freedom) * math.sqrt(total)
    return Difference(value=mean.value, interval=(mean.value - half, mean.value + half))


def _log(estimate: Estimate) -> Estimate:
    return Estimate(math.log(estimate.value), np.log(estimate.replicates), estimate.units)


def _t(freedom: float) -> float:
    return float(stdtrit(freedom, 1 - _TAIL))


def _unbounded(estimate: Estimate) -> tuple[float, float]:
    """Student's interval, widened to the replicates' percentiles where they are skewed."""
    # Two models that agree on every test record may still differ on one that was not tested.
    half = _t(estimate.units - 1) * max(math.sqrt(estimate.variance), estimate.resolution)
    low, high = np.nanquantile(estimate.replicates, [_TAIL, 1 - _TAIL])
    return min(estimate.value - half, float(low)), max(estimate.value + half, float(high))


def _of_share(share: float, variance: float, units: int) -> tuple[float, float]:
    """Clopper and Pearson's interval, for as many trials as would have this variance.

    Unlike the replicates' percentiles, it does not shrink to a point at a perfect score.
    """
    share = min(max(share, 0), 1)
    if share in (0, 1):
        trials = float(units)
    else:
        trials = share * (1 - share) / variance if variance else math.inf
        trials = min(trials * (ndtri(_TAIL) / _t(units - 1)) ** 2, _MOST_TRIALS_PER_UNIT * units)
    hits, misses = share * trials, (1 - share) * trials
    low = float(betaincinv(hits, misses + 1, _TAIL)) if hits else 0.0
    high = float(betaincinv(hits + 1, misses, 1 - _TAIL)) if misses else 1.0
    return low, high
