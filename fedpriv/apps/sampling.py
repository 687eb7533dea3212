"""Decide whether batches were Poisson samples, which is what credit for sampling rests on.

In a Poisson sample every record enters each batch on its own toss of a coin. So sizes vary as a
binomial does, batches overlap as chance has it, and no record is drawn much more than the rest.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import stats

from fedpriv.apps.batches import Step

_FALSE_ALARM = 1e-6
"""The chance that each test rejects true Poisson samples."""
_LEAST_EVIDENCE = 1e-3
"""Batches of one size have to be at least this unlikely, for their absence to show anything."""


@dataclass(frozen=True)
class Sampling:
    """How one node's batches were drawn."""

    rates: tuple[float, ...] | None
    """Each step's, or None if sampling earns no credit."""
    reason: str
    place: str = ""
    is_known: bool = True
    """False where the batches could not be seen, or are too few to tell."""


def judge_sampling(steps: Sequence[Step | None], rates: Sequence[float | None]) -> Sampling:
    """`rates` are what the app or the user states for each step."""
    known = [step for step in steps if step is not None]
    if len(known) < len(steps):
        return Sampling(None, "the records of some steps could not be told", is_known=False)
    place = known[0].place
    if any(len(np.unique(step.rows)) < len(step.rows) for step in known):
        return Sampling(None, "a record is drawn more than once for one batch", place)
    sizes = np.array([len(step.rows) for step in known])
    is_opacus = all(step.sample_rate is not None for step in known)
    if all(size == step.population for size, step in zip(sizes, known, strict=True)):
        return Sampling((1.0,) * len(known), "every batch holds all the records", place)
    stated = [step.sample_rate or rate for step, rate in zip(known, rates, strict=True)]
    populations = np.array([step.population for step in known])
    # Without a stated rate, the tests can still say what is wrong with the batches.
    tested = np.array([rate or sizes.sum() / populations.sum() for rate in stated]).clip(1e-12, 1)
    flaw = (
        _wrong_overlap(known, populations)
        or _wrong_sizes(sizes, populations, tested)
        or _favourites(known, populations, tested)
    )
    if flaw:
        return Sampling(None, flaw, place)
    if not is_opacus and _chance_of_one_size(populations, tested) > _LEAST_EVIDENCE:
        reason = f"{len(known)} batches are too few to tell Poisson samples from others"
        return Sampling(None, reason, place, is_known=False)
    if not is_opacus and len(set(sizes.tolist())) == 1:
        return Sampling(None, f"every batch has {sizes[0]} records", place)
    if None in stated:
        reason = f"the batches look like Poisson samples at about {tested[0]:.3g}, but no rate is"
        return Sampling(None, f"{reason} declared", place, is_known=False)
    share = sizes.sum() / populations.sum()
    reason = f"they hold {share:.3g} of the records on average, at a rate of {tested.mean():.3g}"
    return Sampling(tuple(tested.tolist()), reason, place)


def _wrong_sizes(sizes: np.ndarray, populations: np.ndarray, rates: np.ndarray) -> str | None:
    means, variances = populations * rates, np.maximum(populations * rates * (1 - rates), 1e-9)
    if stats.poisson.sf(sizes.sum() - 1, means.sum()) < _FALSE_ALARM or (
        stats.binom.sf(sizes.sum() - 1, populations.sum(), rates.max()) < _FALSE_ALARM
    ):
        share = sizes.sum() / populations.sum()
        return f"the batches hold {share:.3g} of the records, and not {rates.mean():.3g}"
    if len(set(means.tolist())) == 1 and len(sizes) > 1:
        spread = np.square(sizes - sizes.mean()).sum() / variances[0]
        # Sizes are whole numbers, so a spread of nothing is as likely as one of half a record.
        if stats.chi2.cdf(spread + len(sizes) / 12 / variances[0], len(sizes) - 1) < _FALSE_ALARM:
            return f"the batches' sizes hardly vary (from {sizes.min()} to {sizes.max()})"
    return None


def _wrong_overlap(steps: Sequence[Step], populations: np.ndarray) -> str | None:
    pairs = [(a.rows, b.rows, a.population) for a, b in pairwise(steps) if a.source == b.source]
    shared = sum(len(np.intersect1d(first, second)) for first, second, _ in pairs)
    expected = sum(len(first) * len(second) / max(size, 1) for first, second, size in pairs)
    if expected and stats.poisson.cdf(shared, expected) < _FALSE_ALARM:
        return "the batches are shuffled or taken in order, so a record comes once an epoch"
    if expected and stats.poisson.sf(shared - 1, expected) < _FALSE_ALARM:
        return "successive batches share far more records than chance would have it"
    return None


def _favourites(steps: Sequence[Step], populations: np.ndarray, rates: np.ndarray) -> str | None:
    counts = np.unique(np.concatenate([step.rows for step in steps]), return_counts=True)[1]
    if not len(counts) or len({step.source for step in steps}) > 1:
        return None
    records, drawn = populations.max(), counts.sum()
    if records * stats.binom.sf(counts.max() - 1, len(steps), rates.max()) < _FALSE_ALARM:
        return f"one record is in {counts.max()} of {len(steps)} batches"
    # Pairs of batches that hold the same record: unequal chances make more of them.
    sizes = np.array([len(step.rows) for step in steps])
    pairs, expected = (counts * (counts - 1)).sum() / 2, (drawn**2 - sizes @ sizes) / 2 / records
    if expected > 30 and pairs - expected > 7 * math.sqrt(expected):
        return "some records are drawn more often than others"
    return None


def _chance_of_one_size(populations: np.ndarray, rates: np.ndarray) -> float:
    likeliest = stats.binom.pmf(np.floor((populations + 1) * rates), populations, rates)
    return float(np.prod(likeliest[1:]))
