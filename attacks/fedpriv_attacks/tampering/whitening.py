"""Damp the directions in which all records vary, so that two records look less alike."""

import numpy as np

_MOST_SAMPLES = 256


class Whitening:
    """Scales each principal direction of a sample by (1 + variance / floor) ** -0.5.

    The floor is a multiple of the mean variance. Centre the sample first if that is wanted.
    """

    def __init__(self, sample: np.ndarray, floor: float) -> None:
        _, singular, self.directions = np.linalg.svd(sample[:_MOST_SAMPLES], full_matrices=False)
        variances = np.square(singular)
        self.damping = 1 - (1 + variances / (floor * variances.mean() + 1e-300)) ** -0.5

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(rows - (rows @ self.directions.T * self.damping) @ self.directions)
