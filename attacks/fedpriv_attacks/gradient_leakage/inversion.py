"""Search for records whose update points the way of the observed one (Geiping et al. 2020)."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from fedpriv.threat import Network, Setting, Update
from fedpriv_attacks.descent import Descent
from fedpriv_attacks.gradient_leakage.labels import last_layer
from fedpriv_attacks.gradient_leakage.mixture import Found, gradient_part, steps_of
from fedpriv_attacks.gradient_leakage.softening import Softened

_LEARNING_RATE = 0.1
_SMOOTHNESS = 0.004
_SCATTER = 2.0
_SOFTNESS = 0.1, 0.005
_MOST_SIMULATED = 10
_NO_SLOPES = torch.empty(0)  # where the labels are known


def invert(
    update: Update,
    labels: np.ndarray | int,
    network: Network,
    setting: Setting,
    iterations: int,
    stream: torch.Generator,
) -> Found:
    """Records with these labels or, given a number, so many records whose targets are unknown.

    An update depends on a target only through the loss's slope in the record's outputs. So
    unknown slopes are searched for along with the records, which suits any task and loss.
    """
    known = None if isinstance(labels, int) else labels
    count = labels if isinstance(labels, int) else len(labels)
    victim = _Victim(update, known, network.clone(), setting)
    start = 0.3 + 0.1 * torch.randn(count, *setting.input_shape, generator=stream)
    slopes = _NO_SLOPES
    if known is None:
        slopes = torch.randn(count, network.num_classes, generator=stream)
    descent = Descent(torch.cat([start.flatten(), slopes.flatten()]).to(network.device))
    values, free = descent.values[: start.numel()], descent.values[start.numel() :]
    for progress in np.linspace(0, 1, iterations, endpoint=False):
        softness = _SOFTNESS[0] * (_SOFTNESS[1] / _SOFTNESS[0]) ** progress
        records = values.view(start.shape)
        loss = mismatch = victim.mismatch(records, softness, free.view(slopes.shape))
        if setting.is_image:
            sides = [axis for axis in (2, 3) if records.shape[axis] > 1]
            loss = loss + _SMOOTHNESS * sum(records.diff(dim=axis).abs().mean() for axis in sides)
        descent.step(loss, _LEARNING_RATE * (1 + math.cos(math.pi * progress)) / 2)
        if setting.is_image:
            records.detach().clamp_(0, 1)
    doubts = np.full(count, float(mismatch.detach()))
    return Found(records.detach().flatten(1).cpu().numpy(), doubts, whole=True)


def _mean_slope(update: Update, network: Network) -> Tensor | None:
    """The direction of the records' mean slope, against which the last layer's bias moved."""
    layer = last_layer(network)
    if layer is None or layer.bias is None or not layer.biases_in(update.change).any():
        return None
    change = torch.tensor(layer.biases_in(update.change), device=network.device).float()
    return -functional.normalize(change, dim=0, eps=1e-30)


class _Victim:
    """The attacker's stand-in for the victim's round of training."""

    def __init__(
        self,
        update: Update,
        labels: np.ndarray | None,
        network: Network,
        setting: Setting,
    ):
        self._network, self._training = network, setting.training
        self._loss = setting.victim_recipe.loss
        self._labels = None if labels is None else torch.from_numpy(labels).to(network.device)
        self._mean_slope = _mean_slope(update, network) if labels is None else None
        observed = torch.tensor(gradient_part(update, setting)[: network.trained_size]).float()
        self._observed = functional.normalize(observed.to(network.device), dim=0, eps=1e-30)
        selective = setting.privacy.selective
        self._sent = self._observed != 0 if selective else None
        self._cutoff = None
        if selective and selective.select == "largest" and self._observed.any():
            self._cutoff = self._observed[self._sent].abs().min()
        self._steps = steps_of(setting)
        one_batch = labels is not None and len(labels) <= setting.training.batch_size
        start = update.start
        if self._steps > 1 and not (one_batch and self._steps <= _MOST_SIMULATED):
            # The batches' order, or how their slopes change, is unknown. So one
            # step from halfway stands for them all.
            start, self._steps = start + update.change / 2, 1
        network.load(start)
        # Batch statistics are part of what the victim computed; dropout's masks cannot be known.
        # A BatchNorm that the model's own `train` leaves frozen stays so.
        network.module.train()
        for layer in network.module.modules():
            layer.training = layer.training and isinstance(layer, nn.modules.batchnorm._BatchNorm)

    def mismatch(self, records: Tensor, softness: float, slopes: Tensor = _NO_SLOPES) -> Tensor:
        """One minus the cosine between the records' update and the observed one."""
        if self._mean_slope is not None:
            slopes = self._mean_slope + _SCATTER * (slopes - slopes.mean(dim=0))
        change = self._change(records, slopes, softness)
        if self._training.optimizer == "adam":
            # Adam's first steps keep little but the gradient's signs.
            squares = change.square()
            change = change / (squares + 0.01 * squares.mean().detach() + 1e-30).sqrt()
        if self._sent is not None:
            # Of a value that was not among the largest, it is known that it was small.
            sent = change * self._sent
            limit = torch.inf if self._cutoff is None else self._cutoff * sent.detach().norm()
            change = torch.where(self._sent, change, (change.abs() - limit).relu())
        return 1 - change @ self._observed / change.norm().clamp(min=1e-30)

    def _change(self, records: Tensor, slopes: Tensor, softness: float) -> Tensor:
        module = self._network.module
        velocity = change = records.new_zeros(())
        now: dict[str, Tensor] = {n: w for n, w in module.named_parameters() if w.requires_grad}
        for step in range(self._steps):
            if step:
                moves = (self._training.learning_rate * velocity).split(
                    [w.numel() for w in now.values()]
                )
                pairs = zip(now.items(), moves, strict=True)
                now = {name: weight - move.view_as(weight) for (name, weight), move in pairs}
            # Only the plain form of attention has a second derivative.
            with Softened(softness), sdpa_kernel(SDPBackend.MATH):
                logits = functional_call(module, now, records.clone())
            if self._labels is None:
                loss = (logits * slopes).sum(dim=1).mean()
            else:
                loss = self._loss(logits, self._labels).mean()
            parts = torch.autograd.grad(
                loss, list(now.values()), create_graph=True, materialize_grads=True
            )
            gradient = torch.cat([part.flatten() for part in parts])
            velocity = self._training.momentum * velocity + gradient if step else gradient
            change = change - velocity
        return change
