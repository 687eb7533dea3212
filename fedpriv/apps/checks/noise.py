"""Measure a release's noise, from replays that differ only in how loud it is.

All distances are then given in deviations of that noise. So a release needs no known unit: it
may have been divided by a batch size, or multiplied by a learning rate.
"""

import math
from dataclasses import dataclass

import numpy as np

from fedpriv.apps.watching.observations import Release

LOUD = 64.0
"""The gain of the replay that shows which values carry noise at all."""
_FIT = 0.02


@dataclass(frozen=True, kw_only=True, eq=False)
class Noise:
    names: list[str]
    clean: list[np.ndarray]
    """The release without its noise."""
    deviations: list[float]
    """For each array."""
    bare: list[np.ndarray]
    """For each array, which values get no noise."""
    error: float
    """The relative standard error of the deviations. It is 0 where each value's draw was found."""
    is_additive: bool
    """The release is the clean value plus the noise, with nothing but scaling after it."""

    @property
    def tolerance(self) -> float:
        """The factor by which a measurement may exceed what was stated."""
        return 1.01 + 4 * self.error

    @property
    def deviation(self) -> float:
        """The least of any array that has noise."""
        return min((each for each in self.deviations if each), default=0.0)

    def parts(self, first: list[np.ndarray], second: list[np.ndarray]) -> list[float]:
        """For each array, the distance between two versions, over the values that have noise."""
        return [
            float(np.linalg.norm(_difference(a, b)[~bare])) / deviation if deviation else 0.0
            for a, b, bare, deviation in zip(first, second, self.bare, self.deviations, strict=True)
        ]

    def distance(self, first: list[np.ndarray], second: list[np.ndarray]) -> float:
        return math.hypot(*self.parts(first, second))

    def exposed(self, other: list[np.ndarray]) -> dict[str, int]:
        """By array: how many values without noise are different in another version."""
        counts = (
            int(np.count_nonzero(_difference(a, b)[bare]))
            for a, b, bare in zip(self.clean, other, self.bare, strict=True)
        )
        return {name: count for name, count in zip(self.names, counts, strict=True) if count}


def measure_noise(noised: Release, clean: Release, loud: Release) -> Noise:
    assert noised.values and clean.values and loud.values
    # The loud replay gives the same noise with more digits, since less of it is rounded away.
    amplified = [_difference(a, b) / LOUD for a, b in zip(loud.values, clean.values, strict=True)]
    noise = [_difference(a, b) for a, b in zip(noised.values, clean.values, strict=True)]
    rounding = np.concatenate([np.spacing(np.abs(each)).ravel() for each in noised.values])
    departure = np.linalg.norm(np.concatenate(noise) - np.concatenate(amplified))
    allowed = _FIT * np.linalg.norm(np.concatenate(noise)) + 4 * np.linalg.norm(rounding)
    is_additive = bool(departure <= allowed)
    drawn = [draw.values for draw in noised.draws]
    in_order = np.concatenate([np.empty(0), *drawn])
    deviations, unmatched, offset, faint = [], [], 0, []
    for number, each in enumerate(amplified if is_additive else noise):
        candidates = [in_order[offset : offset + each.size], *drawn]
        offset += each.size * bool(each.any())
        faint.append(_faint(each, candidates, loud.values[number]))
        deviations.append(_scale_of_draw(each, candidates))
        if deviations[-1] is None:
            unmatched.append((number, each[each != 0]))
    known, error = _with_estimates(deviations, unmatched)
    bare = [
        ((a == 0) & (b == 0) & ~excused) | (not deviation)
        for a, b, excused, deviation in zip(noise, amplified, faint, known, strict=True)
    ]
    return Noise(
        names=noised.names,
        clean=clean.values,
        deviations=known,
        bare=bare,
        error=error,
        is_additive=is_additive,
    )


def _difference(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first.astype(np.float64).ravel() - second.ravel()


def _faint(noise: np.ndarray, candidates: list[np.ndarray], loud: np.ndarray) -> np.ndarray:
    """The values whose draw is too near 0 to show. PyTorch draws exactly 0 once in 16 million."""
    if not noise.any():
        return np.zeros(noise.size, dtype=bool)
    least = 2 * np.spacing(np.abs(loud)).ravel() / (LOUD * np.sqrt(np.mean(noise**2)))
    small = [np.abs(each) <= least for each in candidates if each.size == noise.size]
    return np.any([np.zeros(noise.size, dtype=bool), *small], axis=0)


def _scale_of_draw(noise: np.ndarray, candidates: list[np.ndarray]) -> float | None:
    """The factor that turns one of the draws into this noise, if any does."""
    noised = noise != 0
    if not noised.any():
        return 0.0
    for draw in (each[noised] for each in candidates if each.size == noise.size):
        scale = noise[noised] @ draw / (draw @ draw)
        if np.linalg.norm(noise[noised] - scale * draw) <= _FIT * np.linalg.norm(noise):
            return abs(float(scale))
    return None


def _with_estimates(
    deviations: list[float | None], unmatched: list[tuple[int, np.ndarray]]
) -> tuple[list[float], float]:
    """Arrays whose draw was not found share one estimate, unless one has clearly less noise."""
    known = [each or 0.0 for each in deviations]
    if not unmatched:
        return known, 0.0
    pooled = np.concatenate([noise for _, noise in unmatched])
    common = float(np.sqrt(np.mean(pooled**2)))
    for number, noise in unmatched:
        # About its mean, so that one number added to a whole array counts for nothing.
        own = float(noise.std()) if noise.size > 8 else common
        is_less = own < common * (1 - 6 / math.sqrt(2 * noise.size)) or own < 1e-3 * common
        known[number] = (own if own > 1e-3 * common else 0.0) if is_less else common
    return known, 1 / math.sqrt(2 * pooled.size)
