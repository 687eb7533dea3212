"""Regression: each record's outcome is a number, which the model predicts in standard units."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedpriv.errors import InputError, suggestion
from fedpriv.scenario.schema import DEFAULT_LOSS
from fedpriv.tasks.base import Labels, Loss, Metric, Task
from fedpriv.tasks.scales import fit_scale

_QUARTILES = (-0.674, 0.0, 0.674)  # of a standard normal
_MOST_SPREADS = 1e15  # a float32 holds the square of this
_UNUSUAL = 2.0


def squared_error(outputs: Tensor, targets: Tensor) -> Tensor:
    """Halved, so that its slope is the error, as that of cross-entropy is."""
    return (outputs[:, 0] - targets).square() / 2


def absolute_error(outputs: Tensor, targets: Tensor) -> Tensor:
    return (outputs[:, 0] - targets).abs()


def huber(outputs: Tensor, targets: Tensor) -> Tensor:
    """The squared error up to one spread, and linear beyond it."""
    return functional.huber_loss(outputs[:, 0], targets.to(outputs.dtype), reduction="none")


LOSSES: dict[str, Loss] = {each.__name__: each for each in (squared_error, absolute_error, huber)}


@dataclass(frozen=True)
class Regression(Task):
    """A target is (outcome − `centre`) / `spread`."""

    centre: float = 0.0
    spread: float = 1.0
    column: str = "outcome"

    metric = "r2"

    @classmethod
    def fit(cls, test: Labels) -> Self:
        if len(test.columns) > 1:
            raise InputError("data.label: regression predicts one column. Name only one.")
        values = test.numbers(np.float64)
        if not np.ptp(values):
            raise InputError(
                f"data.label: every test record has the outcome {values[0]:g}, so no model can be "
                "scored. Check the column, or raise data.test_fraction."
            )
        centre, spread = fit_scale(values)
        return cls(outputs=1, centre=centre, spread=spread, column=test.name_of(0, cls.column))

    def targets(self, labels: Labels) -> np.ndarray:
        values = labels.numbers(np.float64)
        scaled = (values - self.centre) / self.spread
        if (far := np.abs(scaled) > _MOST_SPREADS).any():
            raise InputError(
                f"data.label: the outcome {values[far][0]:g} is out of all proportion to the test "
                f"split's, which lie around {self.centre:g}. Correct or remove that record."
            )
        return scaled.astype(np.float32)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return squared_error(outputs, targets)

    def named_loss(self, name: str) -> Loss:
        if name == DEFAULT_LOSS:
            return self.loss
        if name not in LOSSES:
            raise InputError(
                f"training.loss: {name!r} is neither a built-in loss for regression nor "
                f"file.py:function. {suggestion(name, LOSSES)}"
            )
        return LOSSES[name]

    def score(self, outputs: np.ndarray, targets: np.ndarray) -> float:
        return float(_r2(outputs, targets, np.ones((1, len(targets)), dtype=np.uint8))[0])

    def metrics(self) -> dict[str, Metric]:
        if type(self).score is not Regression.score:
            return super().metrics()
        return {self.metric: Metric(self.score, highest=1, weighted=_r2)}

    def baseline_output(self, targets: np.ndarray) -> np.ndarray:
        return np.array([targets.mean(dtype=np.float64)], dtype=np.float32)

    def other_metrics(self, outputs: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        """In the outcome's own units."""
        errors = self.spread * _errors(outputs, targets)
        return {"rmse": float(np.sqrt(np.mean(errors**2))), "mae": float(np.abs(errors).mean())}

    def predictions(self, outputs: np.ndarray) -> dict[str, np.ndarray]:
        return {self.column: self.centre + self.spread * outputs[:, 0].astype(np.float64)}

    def membership_signal(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Minus the absolute error. Unlike the loss, it has the same slope for every record, so a
        few badly fitted records do not drown the rest."""
        return -absolute_error(outputs, targets)

    def targets_from_slopes(self, outputs: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        return np.asarray(outputs[:, 0] - slopes[:, 0])

    def strata(self, targets: np.ndarray) -> np.ndarray:
        return np.searchsorted(_QUARTILES, targets)

    def probe_targets(self, count: int) -> Tensor:
        return _UNUSUAL * (2.0 * (torch.arange(count) % 2) - 1)


def _errors(outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return outputs[:, 0].astype(np.float64) - targets


def _r2(outputs: np.ndarray, targets: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """For each row of `counts`, R² with each record repeated so often; NaN if all are alike."""
    centred = targets - targets.mean(dtype=np.float64)
    terms = [np.ones(len(targets)), centred, centred**2, _errors(outputs, targets) ** 2]
    records, total, squares, errors = np.stack(terms) @ counts.T
    variation = squares - total**2 / np.maximum(records, 1)
    varies = variation > 1e-12 * squares
    return 1 - np.divide(errors, variation, out=np.full(len(counts), np.nan), where=varies)
