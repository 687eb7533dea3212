"""Look for the property in the inputs that an update of the first layer is made of.

That update is a sum of the records' inputs, each with a factor of either sign. A property that
all classes share can cancel in such a sum on average, but it still changes the sum's covariance.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from fedpriv.threat import Records, Slot, View
from fedpriv_attacks.fingerprints.gradients import GradientProbe
from fedpriv_attacks.fingerprints.reuse import reused
from fedpriv_attacks.fingerprints.watching import Source, summed, windows

_WINDOWS = 2  # early on, before the model has learnt to ignore the property
_MOST_INPUTS = 3072
_DAMPING = 0.03  # added to each input's variance, in units of the mean variance
_TINY = 1e-30


def input_leaning(
    view: View, holders: Sequence[Records], others: Sequence[Records], key: str
) -> dict[Source, float]:
    """Each source's score, on a scale where the two kinds of shadow client lie about 1 apart.

    `key` names the shadow clients in the view's cache.
    """
    slot = next((slot for slot in view.network.slots if len(slot.shape) > 1), None)
    if view.network.task.reads_text:  # no layer multiplies tokens
        return {}
    if slot is None or slot.size // slot.shape[0] > _MOST_INPUTS:
        return {}
    probe, scores = GradientProbe(view), defaultdict(list)

    def fitted(weights: np.ndarray) -> CovarianceTest:
        having, lacking = (
            torch.cat([_matrix(probe.descent(weights, each), slot) for each in kind])
            for kind in (holders, others)
        )
        return CovarianceTest(having, lacking)

    for window in islice(windows(view), _WINDOWS):
        test = reused(view, f"input covariance {key}", window.weights, fitted)
        for source, uploads in window.updates.items() if test.gap > 0 else ():
            scores[source].append(test.score(_matrix(summed(uploads), slot)) / test.gap)
    return {source: sum(each) / len(each) for source, each in scores.items()}


class CovarianceTest:
    """The Gaussian log-likelihood ratio of a matrix's rows, whatever the matrix's scale."""

    def __init__(self, having: Tensor, lacking: Tensor) -> None:
        """Each argument holds the rows of all the shadow updates of one kind."""
        unit = lacking.square().sum(dim=0).mean().clamp(min=_TINY)
        # An input that is always 0, such as padding, is no evidence and only slows the inverse.
        self._inputs = torch.nonzero(having.any(dim=0) | lacking.any(dim=0)).flatten()
        moments = [_second_moment(rows[:, self._inputs]) / unit for rows in (having, lacking)]
        ridge = _DAMPING * torch.eye(len(self._inputs))
        self._precisions = [torch.linalg.inv(each + ridge) for each in moments]
        self.gap = self._score_of(moments[0]) - self._score_of(moments[1])
        """How far the holders' score lies above the others'."""

    def score(self, matrix: Tensor) -> float:
        rows = matrix[:, self._inputs]
        return _ratio(*(((rows @ each) * rows).sum() for each in self._precisions))

    def _score_of(self, moment: Tensor) -> float:
        """The score of all the rows behind a second moment, without a product for each row."""
        return _ratio(*((moment * each).sum() for each in self._precisions))


def _second_moment(rows: Tensor) -> Tensor:
    # NumPy computes only half of a symmetric product, and PyTorch all of it.
    values = rows.numpy()
    return torch.from_numpy(values.T @ values)


def _ratio(as_holder: Tensor, as_other: Tensor) -> float:
    """From the rows' squared Mahalanobis length under each kind's covariance."""
    return float((as_other - as_holder) / as_holder.clamp(min=_TINY))


def _matrix(vector: Tensor, slot: Slot) -> Tensor:
    return vector[slot.span].view(slot.shape[0], -1)
