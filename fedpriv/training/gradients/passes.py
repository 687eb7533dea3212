"""How many records one backward pass takes, where their activations are what fills memory."""

import math

import numpy as np
from torch import Tensor

_MAX_TOKENS = 2048  # on average: each may have a logit for every word
_MAX_IMAGES = 16  # through a pretrained model, which enlarges them


def records_in_a_pass(x: Tensor | np.ndarray, *, pretrained: bool) -> int:
    """The size of equal parts of `x`, which is all of it for a small model without text."""
    if not (x.is_floating_point() if isinstance(x, Tensor) else x.dtype.kind == "f"):
        passes = math.ceil(int((x >= 0).sum()) / _MAX_TOKENS)
    else:
        passes = math.ceil(len(x) / _MAX_IMAGES) if pretrained and x.ndim > 2 else 1
    return max(math.ceil(len(x) / max(passes, 1)), 1)
