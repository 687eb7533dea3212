"""Planted records for audits, whose gradients are chosen outright."""

from dataclasses import dataclass

import numpy as np
import torch

from fedpriv.mechanisms import gaussian


@dataclass(frozen=True, eq=False)
class GradientCanaries:
    """Extra records: the gradient of the i-th is `values[i]` at the distinct `coordinates[i]`.

    They meet the same sampler, clipping and noise as real records. `counted` is added to the
    client's record count for the rate, the steps and the denominator. That count is public, so it
    must not depend on which canaries are included.
    """

    coordinates: np.ndarray
    values: np.ndarray
    counted: int

    def __len__(self) -> int:
        return len(self.coordinates)

    def summed(self, rows: np.ndarray, size: int, clip_norm: float | None) -> np.ndarray:
        """The sum of these canaries' gradients, each clipped, as a flat vector."""
        values = torch.from_numpy(self.values[rows].astype(np.float64))
        if clip_norm is not None:
            values *= gaussian.clip_factors(values.norm(dim=1), clip_norm).unsqueeze(1)
        total = np.bincount(self.coordinates[rows].ravel(), values.numpy().ravel(), size)
        return total.astype(np.float32)
