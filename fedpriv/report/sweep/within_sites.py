"""Whether a model tells records apart within a site, or only tells the sites apart.

Where the outcome is commoner at some sites, a model that learns only which site a record is from
scores well on all test records together, and is of no use to any site.
"""

import math
from statistics import NormalDist
from typing import Literal, NamedTuple

from fedpriv.report.sweep.utility import SweptUtility

_TAIL = 0.025
_LEAST_MEASURED = 0.8
"""The share of the test records that must be at sites with an interval, to speak for all sites."""
_MOST_OF_OVERALL = 0.5
"""A lead within sites is ruled out once it is shown to be below this share of the overall lead."""


class _Lead(NamedTuple):
    """By how much a score beats its baseline, with the distance to each end of its 95% interval."""

    records: int
    value: float
    below: float
    above: float


def use_within_sites(utility: SweptUtility) -> Literal["shown", "ruled_out", "unknown"] | None:
    """None unless the model beats the baseline overall and several sites have own test records."""
    own = [site for results in utility.finished for site in results.utility.sites]
    if len(utility.sites) < 2 or not own or not all(site.own_records for site in own):
        return None
    if not utility.beats_baseline or utility.spread is None or utility.baseline is None:
        return None
    leads = [
        _Lead(
            site.records,
            utility.sign * (score.mean - site.baseline),
            *(score.mean - ends[0], ends[1] - score.mean)[:: utility.sign],
        )
        for site in utility.sites
        if (score := site.spread) and (ends := score.interval) and site.baseline is not None
    ]
    if not leads:
        return "unknown"
    mean = _weighted_mean(leads)
    # Of many sites, one would beat its baseline by luck, so Bonferroni's correction applies.
    wider = NormalDist().inv_cdf(_TAIL / len(leads)) / NormalDist().inv_cdf(_TAIL)
    if mean.value > mean.below or any(each.value > wider * each.below for each in leads):
        return "shown"
    is_covered = mean.records >= _LEAST_MEASURED * sum(site.records for site in utility.sites)
    overall = utility.sign * (utility.spread.mean - utility.baseline)
    is_small = mean.value + mean.above < _MOST_OF_OVERALL * overall
    return "ruled_out" if is_covered and is_small else "unknown"


def _weighted_mean(leads: list[_Lead]) -> _Lead:
    """The sites' test records are taken to be independent."""
    records = sum(each.records for each in leads)
    return _Lead(
        records,
        sum(each.records * each.value for each in leads) / records,
        math.hypot(*(each.records * each.below for each in leads)) / records,
        math.hypot(*(each.records * each.above for each in leads)) / records,
    )
