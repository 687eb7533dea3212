"""A mean over seeds, with its interval."""

import math
import statistics
from collections.abc import Iterable
from typing import NamedTuple

from fedpriv.report import wording


class Spread(NamedTuple):
    """A mean with its 95% interval. One seed alone gives no interval."""

    mean: float
    low: float | None = None
    high: float | None = None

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
