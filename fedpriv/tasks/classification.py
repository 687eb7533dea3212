"""Classification: each record is of one class, and the model gives a logit for each class."""

import math
from collections.abc import Callable
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedpriv.errors import InputError, suggestion
from fedpriv.scenario.schema import DEFAULT_LOSS
from fedpriv.tasks.base import Labels, Loss, Metric, Task

_RARE = 0.2
"""An outcome is rare if at most this share of the test records lie outside the commonest class."""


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
            found["auc"] = METRICS["auc"].compute(outputs, targets)
        return found

    def metrics(self) -> dict[str, Metric]:
        return METRICS if self._scores_accuracy else METRICS | super().metrics()

    def default_metric(self, targets: np.ndarray) -> str:
        """AUC for a rare outcome, where always answering "no" would have a high accuracy."""
        is_rare = self._scores_accuracy and 0 < _outside_commonest(targets).mean() <= _RARE
        return "auc" if is_rare else self.metric

    @property
    def _scores_accuracy(self) -> bool:
        """False for a subclass with a measure of its own."""
        return type(self).score is Classification.score and self.metric == "accuracy"

    def baseline_output(self, targets: np.ndarray) -> np.ndarray:
        """The logarithm of each class's share, so that the answer is the commonest class."""
        counts = np.maximum(np.bincount(targets, minlength=self.outputs), 1e-9)
        return np.log(counts / len(targets)).astype(np.float32)

    def answers(self, outputs: np.ndarray) -> np.ndarray:
        return outputs.argmax(axis=1)

    def membership_signal(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return log_odds(outputs, targets)

    def strata(self, targets: np.ndarray) -> np.ndarray:
        return targets

    def probe_targets(self, count: int) -> Tensor:
        return torch.arange(count) % self.outputs


def weighted_auc(scores: np.ndarray, positive: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """For each row of `counts`, the AUC with each record repeated so often; NaN with one class."""
    negatives = np.flatnonzero(~positive)
    negatives = negatives[np.argsort(scores[negatives])]
    below, not_above = (
        np.searchsorted(scores[negatives], scores[positive], side) for side in ("left", "right")
    )
    running = np.zeros((len(counts), len(negatives) + 1))
    np.cumsum(counts[:, negatives], axis=1, dtype=np.float64, out=running[:, 1:])
    own = counts[:, positive]
    wins = (own * (running[:, below] + running[:, not_above])).sum(axis=1) / 2
    return _ratio(wins, own.sum(axis=1) * running[:, -1])


def _accuracy(outputs: np.ndarray, targets: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return _share(outputs.argmax(axis=1) == targets, counts)


def _balanced_accuracy(outputs: np.ndarray, targets: np.ndarray, counts: np.ndarray) -> np.ndarray:
    right = outputs.argmax(axis=1) == targets
    recalls = [_share(right[targets == c], counts[:, targets == c]) for c in np.unique(targets)]
    return _mean_over_classes(np.array(recalls))


def _auc(outputs: np.ndarray, targets: np.ndarray, counts: np.ndarray) -> np.ndarray:
    logits = outputs.astype(np.float64)
    if logits.shape[1] == 2:
        return weighted_auc(logits[:, 1] - logits[:, 0], targets == 1, counts)
    scores = torch.from_numpy(logits).log_softmax(dim=1).numpy()
    each = [weighted_auc(scores[:, c], targets == c, counts) for c in np.unique(targets)]
    return _mean_over_classes(np.array(each))


def _share(chosen: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return _ratio(counts.compress(chosen, axis=1).sum(axis=1), counts.sum(axis=1))


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.full(len(above), math.nan), where=below > 0)


def _mean_over_classes(values: np.ndarray) -> np.ndarray:
    """The mean of the classes present in each resample, of which there have to be two."""
    present = np.isfinite(values).sum(axis=0)
    return _ratio(np.nansum(values, axis=0), present * (present > 1))


def _outside_commonest(targets: np.ndarray) -> np.ndarray:
    return np.asarray(targets != np.bincount(targets).argmax())


_Weighted = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def _each_once(weighted: _Weighted, outputs: np.ndarray, targets: np.ndarray) -> float:
    return float(weighted(outputs, targets, np.ones((1, len(targets)), dtype=np.uint8))[0])


METRICS = {
    name: Metric(partial(_each_once, weighted), 0, 1, scarce, weighted)
    for name, weighted, scarce in (
        ("accuracy", _accuracy, None),
        ("balanced_accuracy", _balanced_accuracy, _outside_commonest),
        ("auc", _auc, _outside_commonest),
    )
}
