"""The judge's own classifier, which shares neither weights nor design with the attacked model.

It is kernel ridge regression on small, contrast-normalised images. A Gaussian kernel falls to
zero away from the training images, so noise and other non-images are rejected, where a network
would give them some class with confidence.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedpriv.records import Records

_SIDE = 28
_MOST_TARGETS = 400
_MOST_OTHERS = 1200
_BLENDS = 300
_RIDGE = 0.05
_THRESHOLD = 0.5
_BLANK = 1e-3


class ClassClassifier:
    """Says whether an image shows one class. It needs two records of it, and one of another."""

    def __init__(self, records: Records, target: int, stream: np.random.Generator) -> None:
        rows = stream.permutation(len(records))
        inside = rows[records.y[rows] == target][:_MOST_TARGETS]
        outside = rows[records.y[rows] != target][:_MOST_OTHERS]
        real = records.take(np.concatenate([inside, outside]))
        small = _shrunk(real.x)
        blends = _blends(small, real.y, target, stream)
        self._centre = _normalised(small).mean(dim=0)
        self._points = self._embedded(torch.cat([small, blends]))
        distances = torch.cdist(self._points, self._points).square()
        self._width = float(distances[: len(real), : len(real)].mean()) / 2 + 1e-9
        truth = torch.zeros(len(self._points), dtype=torch.float64)
        truth[: len(inside)] = 1
        kernel = torch.exp(-distances / self._width) + _RIDGE * torch.eye(len(truth))
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel))
        self._weights = inverse @ truth
        # Ridge regression gives each record's prediction, as if it had been left out, for free.
        accepted = (truth - self._weights / inverse.diagonal() > _THRESHOLD).double()
        self.recall = float(accepted[: len(inside)].mean())
        self.false_accepts = float(accepted[len(inside) : len(real)].mean())

    def accepts(self, images: np.ndarray) -> np.ndarray:
        small = _shrunk(images)
        distances = torch.cdist(self._embedded(small), self._points).square()
        scores = torch.exp(-distances / self._width) @ self._weights
        # A constant image cannot be normalised, and would be equally close to all images.
        return ((scores > _THRESHOLD) & (small.std(dim=1, correction=0) > _BLANK)).numpy()

    def _embedded(self, images: Tensor) -> Tensor:
        return _normalised(images) - self._centre


def _shrunk(images: np.ndarray) -> Tensor:
    size = min(images.shape[2], _SIDE), min(images.shape[3], _SIDE)
    return functional.adaptive_avg_pool2d(torch.tensor(images), size).flatten(1).double()


def _normalised(images: Tensor) -> Tensor:
    return functional.normalize(images - images.mean(dim=1, keepdim=True), eps=1e-3)


def _blends(images: Tensor, labels: np.ndarray, target: int, stream: np.random.Generator) -> Tensor:
    """Noisy averages of other classes' images, which an attacker can make with no victim."""
    others = np.unique(labels[labels != target])
    weights = np.zeros((_BLENDS, len(labels)))
    for row in weights:
        chosen = stream.choice(others, stream.integers(min(len(others), 8)) + 1, replace=False)
        members = np.flatnonzero(np.isin(labels, chosen))
        row[members] = stream.dirichlet(np.full(len(members), 0.2))
    noise = stream.normal(size=(_BLENDS, images.shape[1])) * stream.uniform(size=(_BLENDS, 1))
    blends = torch.from_numpy(weights) @ images + torch.from_numpy(noise) * images.std(dim=0)
    return blends.clamp(0, 1)
