"""The centre and spread by which a number is standardised, be it a feature or an outcome."""

import math

import numpy as np


def fit_scale(tested: np.ndarray) -> tuple[float, float]:
    """The centre and the spread of the test split's values, of which there may be none."""
    if not len(tested):
        return 0.0, 1.0
    known = np.clip(tested, -1e150, 1e150)
    # The outer 1% are pulled in, so that a mistyped value does not flatten all the others.
    inner = np.clip(known, *np.quantile(known, [0.01, 0.99], method="nearest"))
    centre = float(inner.mean())
    spread = float(inner.std() if np.ptp(inner) else np.ptp(known) or abs(centre)) or 1.0
    # Two digits are enough to train on, and say little about any one test record.
    digits = 1 - math.floor(math.log10(spread))
    return round(centre, digits), round(spread, digits)
