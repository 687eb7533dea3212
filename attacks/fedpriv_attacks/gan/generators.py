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
        weights = self._descent.values.detach()
        labels = torch.full((len(weights),), target, device=weights.device)
        forward = streamlined(network.module.eval(), network.input_shape)
        prior_weight = _PRIOR_WEIGHT / weights.shape[2] ** 0.5
        if evidence is not None:
            # The loss is then a negative log posterior: the less noisy the readings, the more they
            # weigh. Its scale follows the evidence, so older gradients would misjudge the steps.
            self._descent, prior_weight = Descent(weights.detach()), 1.0
            moments = evidence.moments.to(weights.device)
            precision = 1 / evidence.variance.to(weights.device)[:, None, None]
        # Only the model needs autograd, which takes several times as long over the other terms.
        for rate in rates:
            latent = self._latent(1)
            images = (latent @ weights).view(-1, *self._shape)
            shown = images.detach().requires_grad_()
            loss = functional.cross_entropy(forward(shown.clone()), labels, reduction="sum")
            slope = self._prior_slope(images).mul_(prior_weight)
            slope += torch.autograd.grad(loss, shown, materialize_grads=True)[0]
            slope = slope.view(len(weights), 1, -1)
            if evidence is None:
                gradient = latent.mT * slope
            else:
                gradient = (weights - moments).mul_(precision).addcmul_(latent.mT, slope)
            self._descent.follow(gradient, rate)
            weights[:, 0].clamp_(0, 1)
        self._averaged += 1
        self._average.lerp_(weights, 1 / self._averaged)

    def sample(self, each: int, *, averaged: bool = False) -> np.ndarray:
        """Generators × `each` images. Averaging cancels the oscillation of the steps."""
        weights = self._average if averaged else self._descent.values.detach()
        images = (self._latent(each) @ weights).clamp(0, 1)
        return images.view(-1, each, *self._shape).cpu().numpy()

    def _latent(self, each: int) -> Tensor:
        latent = torch.randn(len(self._average), each, 1 + LATENT, generator=self._stream)
        latent[..., 0] = 1
        return latent.to(self._average.device)

    def _prior_slope(self, images: Tensor) -> Tensor:
        """The gradient of minus the log of a Gaussian prior, which is half on the pixels and half
        on their differences: of (Σ (x − mean)² / variance + roughness / step variance) / 4."""
        slope = (images - self._mean).div_(2 * self._variance)
        scaled = images / (2 * self._step_variance)
        for axis in (2, 3):
            steps = scaled.diff(dim=axis)
            slope.narrow(axis, 1, steps.shape[axis]).add_(steps)
            slope.narrow(axis, 0, steps.shape[axis]).sub_(steps)
        return slope


def _roughness(images: Tensor) -> Tensor:
    down, across = (images.diff(dim=axis).square().sum(dim=(1, 2, 3)) for axis in (2, 3))
    return down + across
