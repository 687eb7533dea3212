"""A membership signal for a task whose loss is minus the log of a probability."""

import torch
from torch import Tensor

_LEAST_LOSS = 1e-20


def log_odds_of(loss: Tensor) -> Tensor:
    """The log-odds of the record's own outcome against all others, as for a classifier.

    They order records as the loss does, but keep apart those that the model is sure of.
    """
    loss = loss.clamp(min=_LEAST_LOSS)
    return -loss - torch.log(-torch.expm1(-loss))
