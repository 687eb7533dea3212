"""Build the training loss that a scenario names, which may be the user's own function."""

import warnings
from contextlib import suppress
from dataclasses import dataclass
from types import MethodType

import torch
from torch import Tensor

from fedpriv.tasks.base import Loss, Task
from fedpriv.tasks.classification import LOSSES as LOSSES
from fedpriv.tasks.classification import Classification
from fedpriv.tasks.classification import cross_entropy as cross_entropy
from fedpriv.tasks.classification import focal as focal
from fedpriv.tasks.classification import label_smoothing as label_smoothing
from fedpriv.usercode import load_factory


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


def build_loss(name: str, *, apart: bool = False, task: Task | None = None) -> Loss:
    """The loss that `training.loss` names: `file.py:function`, or one of the task's own.

    The task is classification unless one is given.
    """
    if ":" in name:
        return UserLoss(load_factory(name, "training.loss"), apart)
    loss = (task or Classification(outputs=2)).named_loss(name)
    # A loss from the user's own task gets the same checks, and is kept from mixing records.
    # A bundled method counts as the user's on a subclass, whose other methods it may call.
    origin = type(loss.__self__) if isinstance(loss, MethodType) else loss
    is_bundled = getattr(origin, "__module__", "").startswith("fedpriv.tasks.")
    return loss if is_bundled else UserLoss(loss, apart)
