"""Classification: each record is of one class, and the model gives a logit for each class."""

from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedpriv.errors import InputError, suggestion
from fedpriv.scenario.schema import DEFAULT_LOSS
from fedpriv.tasks.base import Labels, Loss, Task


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


def log_odds(logits: Tensor, labels: Tensor) -> Tensor:
    """The log-odds of each record's own class.

    They order records as the loss does, but do not round to a tie when the model is sure.
    """
    own = labels[:, None]
    return logits.gather(1, own)[:, 0] - logits.scatter(1, own, -torch.inf).logsumexp(dim=1)


class Classification(Task):
    metric = "accuracy"
    has_classes = True

    @classmethod
    def fit(cls, test: Labels) -> Self:
        return cls(outputs=len(test.names))

    def targets(self, labels: Labels) -> np.ndarray:
        return labels.codes

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return cross_entropy(outputs, targets)

    def named_loss(self, name: str) -> Loss:
        if name not in LOSSES:
            raise InputError(
                f"training.loss: {name!r} is neither a built-in loss nor file.py:function. "
                f"{suggestion(name, LOSSES)}"
            )
        # The bare function is what the fast path for dense models recognises.
        overridden = name == DEFAULT_LOSS and type(self).loss is not Classification.loss
        return self.loss if overridden else LOSSES[name]

    def score(self, outputs: np.ndarray, targets: np.ndarray) -> float:
        return float(np.mean(outputs.argmax(axis=1) == targets))

    def other_metrics(self, outputs: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        """The mean recall and the mean one-against-the-rest AUC of the classes present."""
        right, classes = outputs.argmax(axis=1) == targets, np.unique(targets)
        found = {"balanced_accuracy": float(np.mean([right[targets == c].mean() for c in classes]))}
        if len(classes) > 1:
            scores = torch.from_numpy(outputs).double().log_softmax(dim=1).numpy()
            found["auc"] = float(np.mean([_auc(scores[:, c], targets == c) for c in classes]))
        return found

    def membership_signal(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return log_odds(outputs, targets)

    def strata(self, targets: np.ndarray) -> np.ndarray:
        return targets

    def probe_targets(self, count: int) -> Tensor:
        return torch.arange(count) % self.outputs


def _auc(scores: np.ndarray, positive: np.ndarray) -> float:
    negatives = np.sort(scores[~positive])
    below = np.searchsorted(negatives, scores[positive], side="left")
    not_above = np.searchsorted(negatives, scores[positive], side="right")
    return float((below + not_above).mean() / (2 * len(negatives)))
