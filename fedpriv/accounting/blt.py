"""Buffered linear Toeplitz (BLT) matrices, which correlate noise over rounds (McMahan et al. 2024).

The matrix C is lower triangular, with c[t] on its t-th diagonal: c[0] = 1, and
c[t] = Σ scale[j] × decay[j] ** (t - 1). The noise that is added is C⁻¹ times independent noise.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from fedpriv.accounting.errors import require

MOST_BUFFERS = 16


@dataclass(frozen=True)
class Blt:
    """With no buffers, C is the identity, and the noise is independent.

    The checks make c non-negative and non-increasing, which `sensitivity` relies on.
    """

    decay: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        decay, scale = tuple(map(float, self.decay)), tuple(map(float, self.scale))
        require(len(decay) == len(scale), "scale", scale, "as long as decay")
        require(len(decay) <= MOST_BUFFERS, "decay", len(decay), f"at most {MOST_BUFFERS} long")
        require(all(0 <= each <= 1 for each in decay), "decay", decay, "values from 0 to 1")
        bounded = all(0 <= each <= 1 for each in scale) and math.fsum(scale) <= 1
        require(bounded, "scale", scale, "values of 0 or more that add up to at most 1")
        object.__setattr__(self, "decay", decay)
        object.__setattr__(self, "scale", scale)

    def coefficients(self, rounds: int) -> np.ndarray:
        """The first column of C."""
        column, ages = np.zeros(rounds), np.arange(rounds - 1)
        column[:1] = 1
        for decay, scale in zip(self.decay, self.scale, strict=True):
            column[1:] += scale * decay**ages
        return column

    def sensitivity(self, rounds: int, min_separation: int) -> float:
        """The most that one client's updates of norm 1 can move C × (the rounds' sums).

        The worst client comes in the first round, and then as often as it may.
        """
        return _sensitivity(self, rounds, min(min_separation, max(rounds, 1)))

    def correlate(self, fresh: np.ndarray, buffers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One round's noise, and the next buffers. They start as zeros, with a row for each decay.

        The sum runs in a fixed order, so its bits do not depend on a BLAS library's threads.
        """
        noise = fresh.astype(np.float64)
        for scale, buffer in zip(self.scale, buffers, strict=True):
            noise -= scale * buffer
        following = buffers * np.array(self.decay)[:, None]
        following += noise
        return noise, following


@lru_cache(maxsize=256)
def _sensitivity(blt: Blt, rounds: int, separation: int) -> float:
    turns = -(-rounds // separation)
    column = blt.coefficients(turns * separation)
    # The sum of columns 0, b, 2b, … of C, for the separation b.
    summed = column.reshape(turns, separation).cumsum(axis=0).reshape(-1)[:rounds]
    return math.sqrt(np.square(summed).sum())
