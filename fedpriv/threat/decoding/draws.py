"""Try a decoder on whole draws of a random transform, whose randomness it may be able to remove.

The search for an inverse takes that randomness out beforehand. So it cannot credit the server's
own code for removing a pad whose seed travels in the upload.
"""

from dataclasses import dataclass

import numpy as np

from fedpriv.threat.decoding.blackbox import BlackBox, Map, relative_error
from fedpriv.threat.decoding.search import FAILURES

_DRAWS = 3
_GAIN = 0.8


@dataclass(frozen=True)
class OnDraws:
    signal: np.ndarray
    """What the decoder gives of the update, without the noise that it leaves."""
    error: float
    """Relative, with that noise. It is taken at the update's scale, so shrinking gains nothing."""

    def beats(self, other: "OnDraws") -> bool:
        return self.error < _GAIN * other.error


def on_draws(box: BlackBox, decode: Map, update: np.ndarray) -> OnDraws:
    try:
        decoded, opposite = (
            np.stack([decode(box.draw(each, number)) for number in range(_DRAWS)])
            for each in (update, -update)
        )
    except FAILURES:
        return OnDraws(np.zeros(box.size), np.inf)
    signal = (decoded - opposite).mean(axis=0) / 2
    scale = signal @ update / (update @ update)
    return OnDraws(signal, relative_error(decoded / scale, update) if scale > 0 else np.inf)
