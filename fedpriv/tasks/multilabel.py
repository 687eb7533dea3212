"""Multi-label prediction: a record has any of several labels, each with a logit of its own."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy import special
from torch import Tensor
from torch.nn import functional

from fedpriv.errors import InputError
from fedpriv.tasks.base import Labels, Metric, Task
from fedpriv.tasks.classification import weighted_auc
from fedpriv.tasks.likelihood import log_odds_of

_LABELS_IN_STRATA = 3


@dataclass(frozen=True)
class Multilabel(Task):
    """A target is a row of 0s and 1s, one for each of `columns`."""

    columns: tuple[str, ...] = ()
    matched: tuple[int, ...] = ()
    """The labels that split the test records most evenly. Their combinations are the strata."""

    metric = "auc"

    @classmethod
    def fit(cls, test: Labels) -> Self:
        columns = tuple(test.name_of(index, f"label {index}") for index in range(test.width))
        shares = _flags(test).mean(axis=0)
        if np.isin(shares, (0, 1)).all():
            raise InputError(
                "data.label: every test record has the same labels, so no model can be scored. "
                "Check the columns, or raise data.test_fraction."
            )
        matched = np.argsort(np.abs(shares - 0.5), kind="stable")[:_LABELS_IN_STRATA]
        return cls(outputs=len(columns), columns=columns, matched=tuple(sorted(matched.tolist())))

    def targets(self, labels: Labels) -> np.ndarray:
        return _flags(labels)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The sum of the labels' cross-entropies."""
        return functional.softplus((1 - 2 * targets) * outputs).sum(dim=1)

    def score(self, outputs: np.ndarray, targets: np.ndarray) -> float:
        """The mean AUC of the labels that some of these records have and some lack."""
        return float(_macro_auc(outputs, targets, _once(len(targets)))[0])

    def metrics(self) -> dict[str, Metric]:
        if type(self).score is not Multilabel.score:
            return super().metrics()
        return {self.metric: Metric(self.score, 0, 1, _has_a_rarer_value, _macro_auc)}

    def other_metrics(self, outputs: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        has = targets == 1
        aucs = zip(self.columns, _aucs(outputs, targets, _once(len(targets)))[:, 0], strict=True)
        return {
            "micro_auc": float(weighted_auc(outputs.ravel(), has.ravel(), _once(has.size))[0]),
            "accuracy_per_label": float(np.mean(self.answers(outputs) == has)),
            **{f"auc of {name}": float(auc) for name, auc in aucs if np.isfinite(auc)},
        }

    def baseline_output(self, targets: np.ndarray) -> np.ndarray:
        """The log-odds of each label's share."""
        return np.asarray(special.logit(targets.mean(axis=0).clip(1e-6, 1 - 1e-6)), np.float32)

    def answers(self, outputs: np.ndarray) -> np.ndarray:
        return outputs > 0

    def predictions(self, outputs: np.ndarray) -> dict[str, np.ndarray]:
        """Each label's probability."""
        return dict(zip(self.columns, special.expit(outputs.astype(np.float64)).T, strict=True))

    def membership_signal(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return log_odds_of(self.loss(outputs, targets))

    def targets_from_slopes(self, outputs: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """Training raises the logits of the labels that a record has."""
        return np.where(slopes == 0, outputs > 0, slopes < 0).astype(np.float32)

    def strata(self, targets: np.ndarray) -> np.ndarray:
        return targets[:, list(self.matched)].astype(np.int64) @ 2 ** np.arange(len(self.matched))

    def probe_targets(self, count: int) -> Tensor:
        """Random rows, each followed by its opposite."""
        rows = np.random.default_rng(0).integers(2, size=(count, self.outputs))
        return torch.tensor(np.hstack([rows, 1 - rows]).reshape(-1, self.outputs)[:count]).float()


def _aucs(outputs: np.ndarray, targets: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Labels × the resamples in `counts`."""
    labels = zip(outputs.T, targets.T == 1, strict=True)
    return np.array([weighted_auc(scores, has, counts) for scores, has in labels])


def _macro_auc(outputs: np.ndarray, targets: np.ndarray, counts: np.ndarray) -> np.ndarray:
    aucs = _aucs(outputs, targets, counts)
    scored = np.isfinite(aucs).sum(axis=0) * (not np.isnan(outputs).any())
    unscored = np.full(len(counts), np.nan)
    return np.divide(np.nansum(aucs, axis=0), scored, out=unscored, where=scored > 0)


def _once(records: int) -> np.ndarray:
    return np.ones((1, records), dtype=np.uint8)


def _has_a_rarer_value(targets: np.ndarray) -> np.ndarray:
    return np.asarray((targets != (targets.mean(axis=0) > 0.5)).any(axis=1))


def _flags(labels: Labels) -> np.ndarray:
    return np.column_stack(
        [labels.column(each).flags("data.label") for each in range(labels.width)]
    )
