"""Training losses. Each maps logits and labels to one loss a record."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from fedpriv.errors import InputError, suggestion
from fedpriv.usercode import load_factory

Loss = Callable[[Tensor, Tensor], Tensor]


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(logits, labels, reduction="none")


def label_smoothing(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy against targets that spread a tenth of their mass over all classes."""
    return functional.cross_entropy(logits, labels, reduction="none", label_smoothing=0.1)


def focal(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy times (1 − p)², which stresses hard records (Lin et al. 2017)."""
    plain = cross_entropy(logits, labels)
    return plain * torch.expm1(-plain).square()


LOSSES: dict[str, Loss] = {each.__name__: each for each in (cross_entropy, label_smoothing, focal)}


@dataclass(frozen=True)
class UserLoss:
    """The user's function. One that reduces a batch to a number is called record by record."""

    function: Loss
    apart: bool = False
    """Never show the function two records at once, so that it cannot mix them."""

    def __call__(self, logits: Tensor, labels: Tensor) -> Tensor:
        if self.apart:
            # vmap cannot run a branch on the data, but the loop below can.
            with suppress(Exception), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "There is a performance drop")
                return torch.vmap(self._alone, randomness="different")(logits, labels)
        elif (losses := self.function(logits, labels)).dim():
            return losses
        return torch.stack([self._alone(*pair) for pair in zip(logits, labels, strict=True)])

    def _alone(self, logits: Tensor, label: Tensor) -> Tensor:
        return self.function(logits[None], label[None]).sum()


def build_loss(name: str, *, apart: bool = False) -> Loss:
    """The loss that `training.loss` names: a built-in one or `file.py:function`."""
    if ".py:" in name:
        return UserLoss(load_factory(name, "training.loss"), apart)
    if name not in LOSSES:
        raise InputError(
            f"training.loss: {name!r} is neither a built-in loss nor file.py:function. "
            f"{suggestion(name, LOSSES)}"
        )
    return LOSSES[name]
