"""The exact privacy of one unsampled Gaussian step (Balle and Wang, 2018)."""

import math

import numpy as np


def gaussian_deltas(shift: float, epsilons: np.ndarray) -> np.ndarray:
    """δ at each ε for telling N(shift, 1) from N(0, 1); shift is μ in Gaussian DP."""
    from scipy.special import erfcx, ndtr

    if shift == 0:
        return np.zeros_like(epsilons)
    with np.errstate(over="ignore"):
        cut = epsilons / shift - shift / 2
        # e^ε Φ(-cut - shift), written so that neither factor overflows.
        excused = np.exp(-(cut**2) / 2) * erfcx((cut + shift) / math.sqrt(2)) / 2
    return np.maximum(ndtr(-cut) - excused, 0)


def gaussian_epsilon(shift: float, delta: float) -> float:
    """The least ε at `delta`, rounded up."""
    low, high = 0.0, shift * (shift / 2 + math.sqrt(-2 * math.log(delta)))
    if not math.isfinite(high):
        return math.inf
    for _ in range(5):
        epsilons = np.linspace(low, high, 129)
        failing = min(int((gaussian_deltas(shift, epsilons) > delta).sum()), 128)
        low, high = epsilons[max(failing - 1, 0)], epsilons[failing]
    return float(high)
