"""Many small generators, each started separately and all trained in one batch."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedpriv.threat import Network, streamlined
from fedpriv_attacks.descent import Descent
from fedpriv_attacks.gan.readings import LATENT, ClassMoments

MOST_IMAGES = 2000
"""The most of the attackers' images that the prior is fitted to."""
_PRIOR_WEIGHT = 1 / 28
_VARIANCE_FLOOR = 1e-3


class Generators:
    """Each maps a latent vector to an image through one linear layer, clamped to [0, 1]."""

    def __init__(
        self, own: np.ndarray, count: int, stream: torch.Generator, device: torch.device
    ) -> None:
        self._stream, self._shape, self._device = stream, own.shape[1:], device
        self.fit_prior(own)
        weights = 0.1 * torch.randn(count, 1 + LATENT, own[0].size, generator=stream)
        weights = weights.to(device) * self._variance.sqrt().flatten()
        weights[:, 0] = (weights[:, 0] + self._mean.flatten()).clamp(0, 1)
        self._descent = Descent(weights)
        self._average, self._averaged = weights.detach().clone(), 0

    def fit_prior(self, own: np.ndarray) -> None:
        """The attackers' own images say how bright and how smooth an image tends to be."""
        images = torch.from_numpy(own[:MOST_IMAGES]).to(self._device).contiguous()
        self._mean, self._variance = images.mean(0), images.var(0, correction=0) + _VARIANCE_FLOOR
        self._step_variance = _roughness(images).mean() / (2 * images[0].numel()) + _VARIANCE_FLOOR

    def train(
        self, network: Network, target: int, evidence: ClassMoments | None, rates: list[float]
    ) -> None:
        """One step at each learning rate, towards images that the model calls the target."""
        weights = self._descent.values
        labels = torch.full((len(weights),), target, device=weights.device)
        forward = streamlined(network.module.eval(), network.input_shape)
        if evidence is not None:
            # The loss's scale follows the evidence, so older gradients would misjudge the steps.
            self._descent = Descent(weights)
        for rate in rates:
            images = (self._latent(1) @ weights).view(-1, *self._shape)
            loss = functional.cross_entropy(forward(images.clone()), labels, reduction="sum")
            if evidence is None:
                loss = loss + _PRIOR_WEIGHT * self._surprise(images) / images[0].numel() ** 0.5
            else:
                # A negative log posterior: the less noisy the readings, the more they weigh.
                misfit = (weights - evidence.moments.to(weights.device)).square().sum(dim=(1, 2))
                loss = loss + misfit @ (0.5 / evidence.variance.to(weights.device))
                loss = loss + self._surprise(images)
            self._descent.step(loss, rate)
            with torch.no_grad():
                weights[:, 0].clamp_(0, 1)
        self._averaged += 1
        self._average.lerp_(weights.detach(), 1 / self._averaged)

    def sample(self, each: int, *, averaged: bool = False) -> np.ndarray:
        """Generators × `each` images. Averaging cancels the oscillation of the steps."""
        weights = self._average if averaged else self._descent.values.detach()
        images = (self._latent(each) @ weights).clamp(0, 1)
        return images.view(-1, each, *self._shape).cpu().numpy()

    def _latent(self, each: int) -> Tensor:
        latent = torch.randn(len(self._average), each, 1 + LATENT, generator=self._stream)
        latent[..., 0] = 1
        return latent.to(self._average.device)

    def _surprise(self, images: Tensor) -> Tensor:
        """Minus the log of a Gaussian prior, half on the pixels and half on their differences."""
        level = ((images - self._mean).square() / self._variance).sum()
        return (level + _roughness(images).sum() / self._step_variance) / 4


def _roughness(images: Tensor) -> Tensor:
    down, across = (images.diff(dim=axis).square().sum(dim=(1, 2, 3)) for axis in (2, 3))
    return down + across
