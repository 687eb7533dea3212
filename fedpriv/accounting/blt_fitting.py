"""Fit a BLT to a run's rounds and separation. No proof depends on how good the fit is."""

from functools import lru_cache

import numpy as np

from fedpriv.accounting.blt import Blt

_BUFFERS = 4
_DIGITS = 6
_GRID_POINTS = 100
_LEAST_GAIN = 1e-4


@lru_cache(maxsize=64)
def fit_blt(rounds: int, min_separation: int) -> Blt:
    """The coefficients that leave the least noise in the final model, at any one ε.

    The search has a fixed start and draws nothing, so equal arguments give equal coefficients.
    """
    if rounds < 2:
        return Blt()
    from scipy.optimize import minimize

    separation = min(min_separation, rounds)
    loss = _Loss(rounds, separation)
    log_rates = np.linspace(np.log(0.5 / separation), 0, _BUFFERS)
    start = np.concatenate([log_rates, 0.5 * log_rates - 1])
    found = minimize(
        lambda point: loss(*_from_point(point)),
        start,
        method="L-BFGS-B",
        bounds=[(-22, 3)] * len(start),
        options={"maxiter": 200},
    )
    if not found.fun < loss(np.ones(1), np.zeros(1)) - _LEAST_GAIN:
        return Blt()
    # Rounding hides the last bits of the search, which may differ between machines.
    rates, scale = ([float(f"{x:.{_DIGITS}g}") for x in each] for each in _from_point(found.x))
    decay = [round(float(np.exp(-rate)), 14) for rate in rates]
    pairs = sorted(zip(decay, scale, strict=True), reverse=True)
    return Blt(*map(tuple, zip(*pairs, strict=True)))


def _from_point(point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each buffer's -log(decay) and its scale. Any point gives scales that add up to below 1."""
    rates, weights = np.exp(point.reshape(2, -1))
    return rates, weights / (1 + weights.sum())


class _Loss:
    """The logarithm of sensitivity² × the variance of the noise summed over all rounds.

    Both are sums of smooth terms that have closed forms. A long run takes them on a grid.
    """

    def __init__(self, rounds: int, separation: int) -> None:
        self._separation = separation
        self._ages, self._age_weights = _grid(rounds)
        self._turns, turn_weights = _grid(-(-rounds // separation))
        self._offsets, offset_weights = _grid(separation)
        within = self._turns[:, None] * separation + self._offsets < rounds
        self._weights = np.outer(turn_weights, offset_weights) * within

    def __call__(self, rates: np.ndarray, scale: np.ndarray) -> float:
        return float(np.log(self._squared_sensitivity(rates, scale) * self._variance(rates, scale)))

    def _squared_sensitivity(self, rates: np.ndarray, scale: np.ndarray) -> float:
        period, turns = rates * self._separation, self._turns[:, None]

        def repeated(times: np.ndarray) -> np.ndarray:
            return scale * np.expm1(-period * times) / np.expm1(-period)

        since = np.maximum(self._offsets - 1, 0)
        summed = repeated(turns + 1) @ np.exp(-np.outer(rates, since))
        summed[:, 0] = 1 + repeated(turns) @ np.exp(rates - period)
        return float((self._weights * summed**2).sum())

    def _variance(self, rates: np.ndarray, scale: np.ndarray) -> float:
        # C⁻¹ is a BLT too. Its decays are the eigenvalues of the step that the buffers take.
        root = np.sqrt(scale)
        gaps, vectors = np.linalg.eigh(np.diag(-np.expm1(-rates)) + np.outer(root, root))
        geometric = (1 - (1 - gaps) ** self._ages[:, None]) / gaps
        remaining = 1 - geometric @ (root @ vectors) ** 2
        return float(self._age_weights @ remaining**2)


def _grid(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Points among 0 … count − 1, and weights that make a sum over them stand for all."""
    if count <= _GRID_POINTS:
        return np.arange(count), np.ones(count)
    spread = np.append(np.geomspace(1, count, _GRID_POINTS), np.linspace(1, count, 20))
    points = np.union1d(spread.round().astype(np.int64) - 1, np.arange(8))
    edges = np.concatenate([[-0.5], (points[1:] + points[:-1]) / 2, [count - 0.5]])
    return points, np.diff(edges)
