"""Look for the property in the inputs that an update of the first layer is made of.

That update is a sum of the records' inputs, each with a factor of either sign. A property that
all classes share can cancel in such a sum on average, but it still changes the sum's covariance.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice

import torch
from torch import Tensor

from fedpriv.threat import Records, Slot, View
from fedpriv_attacks.fingerprints.gradients import GradientProbe
from fedpriv_attacks.fingerprints.watching import Source, summed, windows

_WINDOWS = 2  # early on, before the model has learnt to ignore the property
_MOST_INPUTS = 3072
_DAMPING = 0.03  # added to each input's variance, in units of the mean variance
_TINY = 1e-30


def input_leaning(
    view: View, holders: Sequence[Records], others: Sequence[Records]
) -> dict[Source, float]:
    """Each source's score, on a scale where the two kinds of shadow client lie about 1 apart."""
    slot = next((slot for slot in view.network.slots if len(slot.shape) > 1), None)
    if slot is None or slot.size // slot.shape[0] > _MOST_INPUTS:
        return {}
    probe, scores = GradientProbe(view), defaultdict(list)
    for window in islice(windows(view), _WINDOWS):
        shadows = [
            torch.stack([_matrix(probe.descent(window.weights, each), slot) for each in kind])
            for kind in (holders, others)
        ]
        test = _CovarianceTest(*shadows)
        high, low = (float(test.scores(kind).mean()) for kind in shadows)
        for source, uploads in window.updates.items() if high > low else ():
            score = float(test.scores(_matrix(summed(uploads), slot)))
            scores[source].append(score / (high - low))
    return {source: sum(each) / len(each) for source, each in scores.items()}


class _CovarianceTest:
    """The Gaussian log-likelihood ratio of a matrix's rows, whatever the matrix's scale."""

    def __init__(self, holders: Tensor, others: Tensor) -> None:
        having, lacking = (kind.flatten(0, 1).T @ kind.flatten(0, 1) for kind in (holders, others))
        unit = lacking.diagonal().mean().clamp(min=_TINY)
        ridge = _DAMPING * torch.eye(len(having))
        having, lacking = (torch.linalg.inv(each / unit + ridge) for each in (having, lacking))
        self._contrast, self._size = lacking - having, having

    def scores(self, matrices: Tensor) -> Tensor:
        contrast, size = (
            ((matrices @ form) * matrices).sum(dim=(-2, -1))
            for form in (self._contrast, self._size)
        )
        return contrast / size.clamp(min=_TINY)


def _matrix(vector: Tensor, slot: Slot) -> Tensor:
    return vector[slot.span].view(slot.shape[0], -1)
