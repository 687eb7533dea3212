"""The interface between a kind of prediction and training, evaluation and the judge."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from fedpriv.errors import InputError
from fedpriv.scenario.schema import DEFAULT_LOSS
from fedpriv.tasks.labels import Labels

Loss = Callable[[Tensor, Tensor], Tensor]
"""From a batch's outputs and targets to one loss for each record."""


@dataclass(frozen=True)
class Metric:
    """A measure of a model that `evaluation.metric` can name."""

    compute: Callable[[np.ndarray, np.ndarray], float]
    """From outputs and targets to the value, or NaN where these records cannot give one."""
    lowest: float = -math.inf
    highest: float = math.inf
    """The values that it can take. They shape its interval."""
    scarce: Callable[[np.ndarray], np.ndarray] | None = None
    """From targets to a mask of the records whose number limits its precision, such as those
    with the rarer outcome. By default all records count."""
    weighted: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray] | None = None
    """A faster way to many resamples. It is also given `counts`, of shape (resamples, records),
    and returns for each row what `compute` would if each record were repeated so often."""
    lower_is_better: bool = False
    """As for perplexity. Limits, sweeps and the recommendation then read it that way round."""


@dataclass(frozen=True)
class Task(ABC):
    """What a model predicts. A record has one target and one loss, and is one unit of privacy.

    Attacks can reach the task through their network, so it must hold only public facts.
    """

    outputs: int
    """The width of the model's output."""
    vocabulary: int = field(default=0, kw_only=True, repr=False)
    """For text, the number of tokens that there are; otherwise 0. The loader sets it."""

    metric: ClassVar[str]
    """The name of what `score` returns."""
    has_classes: ClassVar[bool] = False
    """Targets are class numbers. Partitions, attacks and limits that need classes ask for this."""
    starts_trained: ClassVar[bool] = False
    """The first model can do the task already, so its score is given beside the final one."""

    @property
    def reads_text(self) -> bool:
        """Whether a record's features are token numbers, padded on the right with -1."""
        return self.vocabulary > 0

    @classmethod
    @abstractmethod
    def fit(cls, test: Labels) -> Self:
        """The task for these data. Only test labels are given, since no client trains on them."""

    @abstractmethod
    def targets(self, labels: Labels) -> np.ndarray:
        """One target for each record, computed from that record's label alone."""

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """One loss for each record, computed from that record's row alone."""

    @abstractmethod
    def score(self, outputs: np.ndarray, targets: np.ndarray) -> float:
        """How good the outputs on the test records are. Higher is better, unless `metrics` says
        otherwise."""

    def other_metrics(self, outputs: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        """Further measures, which are computed for the final model only."""
        return {}

    def metrics(self) -> dict[str, Metric]:
        """The measures that can be the main one, by name. They include `metric`."""
        return {self.metric: Metric(self.score)}

    def default_metric(self, targets: np.ndarray) -> str:
        """Which of `metrics` is the main one by default, given the test targets."""
        return self.metric

    def baseline_output(self, targets: np.ndarray) -> np.ndarray:
        """What a model that knows nothing outputs for every record, given the test targets.

        By default it is the one output with the least mean loss.
        """
        from scipy.optimize import minimize

        given = torch.tensor(targets)

        def loss_and_gradient(output: np.ndarray) -> tuple[float, np.ndarray]:
            row = torch.tensor(output, dtype=torch.float32, requires_grad=True)
            with torch.enable_grad():
                loss = self.loss(row.repeat(len(given), 1), given).double().mean()
                (gradient,) = torch.autograd.grad(loss, row)
            return loss.item(), gradient.double().numpy()

        best = minimize(loss_and_gradient, np.zeros(self.outputs), jac=True, method="L-BFGS-B")
        return np.asarray(best.x, dtype=np.float32)

    def answers(self, outputs: np.ndarray) -> np.ndarray:
        """What the model says of each record. A run warns if it says the same of all."""
        return outputs

    def predictions(self, outputs: np.ndarray) -> dict[str, np.ndarray]:
        """The outputs in the terms of the outcome, as named columns."""
        return {f"output_{index}": column for index, column in enumerate(outputs.T)}

    def targets_from_slopes(self, outputs: np.ndarray, slopes: np.ndarray) -> np.ndarray | None:
        """The targets at which the loss has these slopes in these outputs, or None if unknown.

        An attack reads the outcomes of recovered records with it.
        """
        return None

    def named_loss(self, name: str) -> Loss:
        """The built-in loss that `training.loss` names. Its default means the task's own."""
        if name != DEFAULT_LOSS:
            raise InputError(
                f"training.loss: this task has no loss {name!r}. Remove the key, or give "
                "file.py:function."
            )
        return self.loss

    def membership_signal(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """For each record, a differentiable number that is higher the better it is fitted."""
        return -self.loss(outputs, targets)

    def strata(self, targets: np.ndarray) -> np.ndarray:
        """A group number from 0 for each record. Games match members and non-members by group."""
        return np.zeros(len(targets), dtype=np.int64)

    def inputs(self, x: Tensor, device: torch.device) -> Tensor:
        """A copy of a batch's features, in the form that the model takes."""
        return x.to(device, torch.int64 if self.reads_text else torch.float32, copy=True)

    def probe_inputs(self, count: int, shape: tuple[int, ...]) -> Tensor:
        """Made-up features for trying a model out, drawn from PyTorch's global generator."""
        if self.reads_text:
            return torch.randint(self.vocabulary, (count, *shape))
        return torch.rand(count, *shape)

    def probe_targets(self, count: int) -> Tensor:
        """Made-up targets to go with `probe_inputs`."""
        return torch.linspace(-1, 1, count)
