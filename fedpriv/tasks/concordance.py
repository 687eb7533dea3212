"""Harrell's concordance index in O(n log n) array operations, for many resamples at once."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

_RESAMPLES_AT_ONCE = 64


def concordance_index(times: np.ndarray, events: np.ndarray, risks: np.ndarray) -> float:
    """The share of comparable pairs in which the record with the earlier event has the higher risk.

    An event is comparable with every later time, and with a censoring at the same time. Equal
    risks count a half. NaN if no pair is comparable, or a risk is NaN.
    """
    return float(weighted_concordance(times, events, risks, np.ones((1, len(times)), np.uint8))[0])


def weighted_concordance(
    times: np.ndarray, events: np.ndarray, risks: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    """For each row of `counts`, the index with each record repeated so often."""
    found, seen = np.full(len(counts), np.nan), np.asarray(events, dtype=bool)
    if not seen.any() or np.isnan(risks).any():
        return found
    # At one time, the events come before the censorings.
    moments = 2 * np.unique(times, return_inverse=True)[1] + ~seen
    order = np.argsort(moments)
    firsts = order[seen[order]]
    later = np.searchsorted(moments[order], moments[firsts], side="right")
    comparable = _Pairs(firsts, order, later, np.full(len(firsts), len(order)))
    *concordant, tied = _by_risk(comparable, np.unique(risks, return_inverse=True)[1])
    for start in range(0, len(counts), _RESAMPLES_AT_ONCE):
        rows = slice(start, start + _RESAMPLES_AT_ONCE)
        weights = torch.from_numpy(counts[rows].T.astype(np.float64, order="C"))
        right = tied.total(weights) / 2 + sum(each.total(weights) for each in concordant)
        found[rows] = (right / comparable.total(weights)).numpy()
    return found


class _Pairs(NamedTuple):
    """Each record `firsts[i]`, paired with all of `seconds[starts[i]:stops[i]]`."""

    firsts: np.ndarray
    seconds: np.ndarray
    starts: np.ndarray
    stops: np.ndarray

    def total(self, weights: torch.Tensor) -> torch.Tensor:
        """Their number in each resample. `weights` is records × resamples."""
        firsts, seconds, starts, stops = map(torch.from_numpy, self)
        running = weights.new_zeros(len(seconds) + 1, weights.shape[1])
        torch.cumsum(weights.index_select(0, seconds), dim=0, out=running[1:])
        partners = running.index_select(0, stops).sub_(running.index_select(0, starts))
        return partners.mul_(weights.index_select(0, firsts)).sum(dim=0)


def _by_risk(pairs: _Pairs, ranks: np.ndarray) -> Iterator[_Pairs]:
    """The pairs whose first has the higher rank, in parts; and last, those whose ranks are equal.

    This is a wavelet matrix. From the ranks' highest bit down, the seconds are stably sorted by
    that bit, and each first's range narrows to those that share its bits so far.
    """
    firsts, seconds, starts, stops = pairs
    for bit in reversed(range(int(ranks.max()).bit_length())):
        has_bit = ranks & (1 << bit) > 0
        is_low, is_high = ~has_bit[seconds], has_bit[firsts]
        lows_before = np.concatenate([[0], np.cumsum(is_low)])
        low_starts, low_stops, lows = lows_before[starts], lows_before[stops], seconds[is_low]
        yield _Pairs(firsts[is_high], lows, low_starts[is_high], low_stops[is_high])
        starts = np.where(is_high, len(lows) + starts - low_starts, low_starts)
        stops = np.where(is_high, len(lows) + stops - low_stops, low_stops)
        seconds = np.concatenate([lows, seconds[~is_low]])
    yield _Pairs(firsts, seconds, starts, stops)
