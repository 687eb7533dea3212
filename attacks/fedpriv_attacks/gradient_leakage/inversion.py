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
from fedpriv_attacks.gradient_leakage.mixture import Found, gradient_part, steps_of
from fedpriv_attacks.gradient_leakage.softening import Softened

_LEARNING_RATE = 0.1
_SMOOTHNESS = 0.004
_SOFTNESS = 0.1, 0.005
_MOST_SIMULATED = 10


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
        softness = _SOFTNESS[0] * (_SOFTNESS[1] / _SOFTNESS[0]) ** progress
        loss = mismatch = victim.mismatch(records, softness)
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
        self._loss = setting.victim_recipe.loss
        self._labels = torch.from_numpy(labels).to(network.device)
        observed = torch.tensor(gradient_part(update, setting)[: network.trained_size]).float()
        self._observed = functional.normalize(observed.to(network.device), dim=0, eps=1e-30)
        selective = setting.privacy.selective
        self._sent = self._observed != 0 if selective else None
        self._cutoff = None
        if selective and selective.select == "largest" and self._observed.any():
            self._cutoff = self._observed[self._sent].abs().min()
        self._steps = steps_of(setting)
        one_batch = len(labels) <= setting.training.batch_size
        start = update.start
        if self._steps > 1 and not (one_batch and self._steps <= _MOST_SIMULATED):
            # The order of the batches is unknown, so one step from halfway stands for them all.
            start, self._steps = start + update.change / 2, 1
        network.load(start)
        # Batch statistics are part of what the victim computed; dropout's masks cannot be known.
        # A BatchNorm that the model's own `train` leaves frozen stays so.
        network.module.train()
        for layer in network.module.modules():
            layer.training = layer.training and isinstance(layer, nn.modules.batchnorm._BatchNorm)

    def mismatch(self, records: Tensor, softness: float) -> Tensor:
        """One minus the cosine between the records' update and the observed one."""
        change = self._change(records, softness)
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

    def _change(self, records: Tensor, softness: float) -> Tensor:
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
            loss = self._loss(logits, self._labels).mean()
            parts = torch.autograd.grad(
                loss, list(now.values()), create_graph=True, materialize_grads=True
            )
            gradient = torch.cat([part.flatten() for part in parts])
            velocity = self._training.momentum * velocity + gradient if step else gradient
            change = change - velocity
        return change
