"""Shorten long vectors so that many fit in memory, and keep their inner products."""

import numpy as np
import torch
from torch import Tensor

_MOST_VALUES = 262_139  # a prime, so that no matrix's columns fall on one another


class Folding:
    """Adds a vector's pieces up, under random signs. A cosine is then off by about 0.002."""

    def __init__(self, size: int, stream: np.random.Generator) -> None:
        self.width = min(size, _MOST_VALUES)
        self._signs = None
        if size > self.width:
            self._signs = torch.from_numpy(2 * stream.integers(2, size=size, dtype=np.int8) - 1)

    def __call__(self, vectors: Tensor) -> Tensor:
        """Fold the last axis. Short vectors are returned as they are."""
        if self._signs is None:
            return vectors
        total = vectors.new_zeros(*vectors.shape[:-1], self.width)
        for piece, signs in zip(
            vectors.split(self.width, dim=-1), self._signs.split(self.width), strict=True
        ):
            total[..., : len(signs)] += piece * signs
        return total
