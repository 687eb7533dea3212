"""A mean over seeds, with its interval."""

import math
import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fedpriv.report import wording
from fedpriv.results import Difference

_Z = statistics.NormalDist().inv_cdf(0.975)


class Spread(NamedTuple):
    """A mean with its 95% interval. One seed alone gives no interval."""

    mean: float
    low: float | None = None
    high: float | None = None

    @staticmethod
    def of(difference: Difference | None) -> "Spread | None":
        if difference is None:
            return None
        low, high = difference.interval or (None, None)
        return Spread(difference.value, low, high)

    @property
    def interval(self) -> tuple[float, float] | None:
        return None if self.low is None or self.high is None else (self.low, self.high)

    def within(self, least: float, most: float) -> "Spread":
        if self.low is None or self.high is None:
            return self
        return Spread(self.mean, max(self.low, least), min(self.high, most))

    def __str__(self) -> str:
        ends = (
            ""
            if self.low is None
            else f" [{wording.number(self.low)}, {wording.number(self.high)}]"
        )
        return wording.number(self.mean) + ends


def over_seeds(values: Iterable[float | None]) -> Spread | None:
    """Student's interval. None if a seed lacks the value: the others' mean would be biased."""
    listed = list(values)
    known = [value for value in listed if value is not None]
    if not known or len(known) < len(listed):
        return None
    mean = statistics.fmean(known)
    if len(known) == 1:
        return Spread(mean)
    from scipy.special import stdtrit

    width = float(stdtrit(len(known) - 1, 0.975)) * statistics.stdev(known) / math.sqrt(len(known))
    return Spread(mean, mean - width, mean + width)


def over_seeds_and_records(
    seeds: Sequence[tuple[float | None, tuple[float, float] | None]],
) -> Spread | None:
    """The mean of values that each have an interval for the choice of test records.

    Seeds may share those records, so more seeds do not narrow that part. The seeds' own spread
    is added to it, with Welch and Satterthwaite's degrees of freedom.
    """
    spread = over_seeds(value for value, _ in seeds)
    own = [(value, *interval) for value, interval in seeds if value is not None and interval]
    if spread is None or len(own) < len(seeds):
        return spread and Spread(spread.mean)
    values, lows, highs = zip(*own, strict=True)
    between = statistics.variance(values) / len(own) if len(own) > 1 else 0

    def widened(side: float) -> float:
        if not between:
            return side
        from scipy.special import stdtrit

        total = (side / _Z) ** 2 + between
        freedom = (len(own) - 1) / max(between / total, 1e-6) ** 2
        return float(stdtrit(freedom, 0.975)) * math.sqrt(total)

    below, above = spread.mean - statistics.fmean(lows), statistics.fmean(highs) - spread.mean
    return Spread(spread.mean, spread.mean - widened(below), spread.mean + widened(above))
