"""Search for records whose update points the way of the observed one (Geiping et al. 2020)."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional

from fedpriv.models import Network
from fedpriv.threat import Setting, Update
from fedpriv_attacks.descent import Descent
from fedpriv_attacks.gradient_leakage.mixture import Found, gradient_part, steps_of

_LEARNING_RATE = 0.3
_SMOOTHNESS = 0.002
_SOFTNESS = 0.1, 0.005
_MOST_SIMULATED = 10
MODE = 0


class SoftPool(nn.Module):
    """Max-pooling that shares the gradient among near-winners.

    Under true max-pooling the update jumps whenever a winner changes, which traps the search.
    """

    def __init__(self, pool: nn.MaxPool2d) -> None:
        super().__init__()
        self._kernel, self._stride = _pair(pool.kernel_size), _pair(pool.stride)
        self.softness = _SOFTNESS[0]

    def forward(self, x: Tensor) -> Tensor:
        windows = x.unfold(2, self._kernel[0], self._stride[0])
        windows = windows.unfold(3, self._kernel[1], self._stride[1])
        windows = windows.permute(4, 5, 0, 1, 2, 3).flatten(0, 1)
        if MODE:
            soft = (windows / self.softness).logsumexp(dim=0) * self.softness
            return soft + (windows.amax(dim=0) - soft).detach()
        return (windows * (windows / self.softness).softmax(dim=0)).sum(dim=0)


def invert(
    update: Update,
    labels: np.ndarray,
    network: Network,
    setting: Setting,
    iterations: int,
    stream: torch.Generator,
) -> Found:
    victim = _Victim(update, labels, network.clone(), setting)
    start = 0.3 + 0.1 * torch.randn(len(labels), *setting.input_shape, generator=stream)
    descent = Descent(start.to(network.device))
    records = descent.values
    for progress in np.linspace(0, 1, iterations, endpoint=False):
        for pool in victim.pools:
            pool.softness = _SOFTNESS[0] * (_SOFTNESS[1] / _SOFTNESS[0]) ** progress
        loss = mismatch = victim.mismatch(records)
        if setting.is_image:
            sides = [axis for axis in (2, 3) if records.shape[axis] > 1]
            loss = loss + _SMOOTHNESS * sum(records.diff(dim=axis).abs().mean() for axis in sides)
        descent.step(loss, _LEARNING_RATE * (1 + math.cos(math.pi * progress)) / 2)
        if setting.is_image:
            records.detach().clamp_(0, 1)
    doubts = np.full(len(labels), float(mismatch.detach()))
    return Found(records.detach().flatten(1).cpu().numpy(), doubts, whole=True)


class _Victim:
    """The attacker's stand-in for the victim's round of training."""

    def __init__(self, update: Update, labels: np.ndarray, network: Network, setting: Setting):
        self._network, self._training = network, setting.training
        self._loss = setting.recipes[setting.victim or 0].loss
        self._labels = torch.from_numpy(labels).to(network.device)
        self.pools = _soften(network.module)
        trained = slice(network.trained_size)
        self._observed = (
            torch.tensor(gradient_part(update, setting)[trained]).float().to(network.device)
        )
        self._sent = self._observed != 0 if setting.privacy.selective else None
        self._observed = functional.normalize(self._observed, dim=0, eps=1e-30)
        self._steps = steps_of(setting)
        one_batch = len(labels) <= setting.training.batch_size
        start = update.start
        if self._steps > 1 and not (one_batch and self._steps <= _MOST_SIMULATED):
            # The order of the batches is unknown, so one step from halfway stands for them all.
            start, self._steps = start + update.change / 2, 1
        network.load(start)
        # Batch statistics are part of what the victim computed; dropout's masks cannot be known.
        for layer in network.module.modules():
            layer.train(isinstance(layer, nn.modules.batchnorm._BatchNorm))

    def mismatch(self, records: Tensor) -> Tensor:
        """One minus the cosine between the records' update and the observed one."""
        change = self._change(records)
        if self._training.optimizer == "adam":
            # Adam's first steps keep little but the gradient's signs.
            change = (
                change / (change.square() + 0.01 * change.square().mean().detach() + 1e-30).sqrt()
            )
        if self._sent is not None:
            change = change * self._sent
        return 1 - change @ self._observed / change.norm().clamp(min=1e-30)

    def _change(self, records: Tensor) -> Tensor:
        module = self._network.module
        weights = {name: each for name, each in module.named_parameters() if each.requires_grad}
        velocity = change = records.new_zeros(())
        for step in range(self._steps):
            now: dict[str, Tensor] = dict(weights)
            if step:
                pieces = (self._training.learning_rate * change).split(
                    [w.numel() for w in now.values()]
                )
                now = {
                    name: w + p.view_as(w) for (name, w), p in zip(now.items(), pieces, strict=True)
                }
            logits = (
                functional_call(module, now, records.clone()) if step else module(records.clone())
            )
            loss = self._loss(logits, self._labels).mean()
            parts = torch.autograd.grad(
                loss, list(now.values()), create_graph=True, materialize_grads=True
            )
            gradient = torch.cat([part.flatten() for part in parts])
            velocity = self._training.momentum * velocity + gradient if step else gradient
            change = change - velocity
        return change


def _soften(module: nn.Module) -> list[SoftPool]:
    pools = []
    for parent in list(module.modules()):
        for name, layer in parent.named_children():
            if type(layer) is nn.MaxPool2d and not (
                any(_pair(layer.padding)) or layer.ceil_mode or _pair(layer.dilation) != (1, 1)
            ):
                pools.append(SoftPool(layer))
                setattr(parent, name, pools[-1])
    return pools


def _pair(size: int | tuple[int, ...]) -> tuple[int, ...]:
    return (size, size) if isinstance(size, int) else tuple(size)
