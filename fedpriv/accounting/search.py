"""The least noise that brings a risk down to a target."""

import math
from collections.abc import Callable

from fedpriv.accounting.errors import AccountingError

LEAST_NOISE = 0.01
MOST_NOISE = 1e7
_TOLERANCE = 3e-4


def least_noise(risk: Callable[[float], float], target: float, start: float = 1.0) -> float:
    """A noise multiplier of five digits at which `risk` was computed and met the target.

    The risk must fall as the noise grows. Secants on logarithmic axes find it in about five calls.
    """
    too_little, enough = 0.0, math.inf
    noise, previous, slope = start, None, -1.3
    for attempt in range(200):
        noise = float(f"{min(max(noise, LEAST_NOISE), MOST_NOISE):.5g}")
        ratio = risk(noise) / target
        too_little, enough = (too_little, noise) if ratio <= 1 else (noise, enough)
        if too_little == MOST_NOISE:
            break
        if enough == LEAST_NOISE or enough <= too_little * (1 + _TOLERANCE):
            return enough
        here = math.log(noise), math.log(min(max(ratio, 1e-30), 1e30))
        if previous is not None and here[0] != previous[0]:
            slope = min((here[1] - previous[1]) / (here[0] - previous[0]), -1e-9)
        previous = here
        # Overshooting the root a little closes the bracket from the other side.
        move = -here[1] / slope + (-0.4 if ratio <= 1 else 0.4) * _TOLERANCE
        noise *= math.exp(min(max(move, -1.5), 1.5))
        bracketed = too_little > 0 and enough < math.inf
        if bracketed and (not too_little < noise < enough or attempt > 10):
            noise = math.sqrt(too_little * enough)
    raise AccountingError(
        f"no noise multiplier up to {MOST_NOISE:g} meets the target {target:g}. "
        "Raise the target, or take fewer steps."
    )
