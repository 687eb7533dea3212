"""Language modelling: each record is a text, and the model predicts its tokens one by one."""

import math
from typing import Self

import numpy as np
import torch
from torch import Tensor

from fedpriv.tasks.base import Labels, Metric, Task

_LENGTH_BANDS = np.unique(np.ceil(1.25 ** np.arange(48)))
"""The least length in each stratum. A stratum's longest text is at most a quarter longer."""
_MOST_LOSS = 80.0  # a float32 holds e to this power


class LanguageModel(Task):
    """An output is the log-probability of one of the text's tokens, given those before it.

    A record's target is the number of its outputs that are no padding. Its loss is the mean over
    those, so a long text weighs no more in training than a short one.
    """

    metric = "perplexity"
    starts_trained = True

    @classmethod
    def fit(cls, test: Labels) -> Self:
        """The loader then sets `outputs` to the width of the rows, less the opening token."""
        return cls(outputs=1)

    def targets(self, labels: Labels) -> np.ndarray:
        return labels.numbers(np.float64).astype(np.int64)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return -outputs.sum(dim=1) / targets

    def score(self, outputs: np.ndarray, targets: np.ndarray) -> float:
        """e to the mean loss of all tokens, as perplexity is usually reported."""
        return float(_perplexity(outputs, targets, np.ones((1, len(targets)), dtype=np.uint8))[0])

    def metrics(self) -> dict[str, Metric]:
        if type(self).score is not LanguageModel.score:
            return super().metrics()
        metric = Metric(self.score, lowest=1, weighted=_perplexity, lower_is_better=True)
        return {self.metric: metric}

    def baseline_output(self, targets: np.ndarray) -> np.ndarray:
        """Every token is equally likely, so the perplexity is the size of the vocabulary."""
        return np.full(self.outputs, -math.log(self.vocabulary))

    def predictions(self, outputs: np.ndarray) -> dict[str, np.ndarray]:
        return {"log_probability": outputs.sum(axis=1, dtype=np.float64)}

    def strata(self, targets: np.ndarray) -> np.ndarray:
        return np.searchsorted(_LENGTH_BANDS, targets, side="right") - 1

    def probe_targets(self, count: int) -> Tensor:
        return torch.full((count,), self.outputs)


def _perplexity(outputs: np.ndarray, targets: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """For each row of `counts`, the perplexity with each record repeated so often."""
    is_token = np.arange(outputs.shape[1]) < targets[:, None]
    losses = -outputs.sum(axis=1, dtype=np.float64, where=is_token)
    loss, tokens = np.stack([losses, targets]) @ counts.T
    mean = np.divide(loss, tokens, out=np.full(len(counts), np.nan), where=tokens > 0)
    return np.exp(np.minimum(mean, _MOST_LOSS))
