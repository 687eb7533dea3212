"""Try each kind of decoder, the cheapest first, and keep the one with the best round trip."""

from collections.abc import Iterator, Sequence

import numpy as np

from fedpriv.errors import RunError
from fedpriv.threat.decoding.blackbox import (
    BlackBox,
    Map,
    direction_error,
    relative_error,
    same_upload,
)
from fedpriv.threat.decoding.coordinatewise import coordinatewise_decoders
from fedpriv.threat.decoding.curves import curve_decoders
from fedpriv.threat.decoding.dense import rotation_decoders
from fedpriv.threat.decoding.iterative import corrected, gradient_decoders, krylov_decoder
from fedpriv.threat.decoding.linear import is_linear, linear_decoders

FAILURES = (RunError, RuntimeError, ValueError, ArithmeticError)
"""What a transform may raise on a probe, or a solver on a map that is not of its kind."""

_EXACT = 2e-6
_NEARLY_EXACT = 2e-4
_WORTH_CORRECTING = 0.7
_GAIN = 0.8


def as_sent(upload: np.ndarray) -> np.ndarray:
    return upload


def misfit(found: np.ndarray, update: np.ndarray) -> float:
    """Mostly the error in direction, since few attacks depend on an update's scale."""
    return direction_error(found, update) + 0.01 * min(1.0, relative_error(found, update))


def best_decoder(box: BlackBox, held_out: Sequence[np.ndarray], server: Map | None) -> Map:
    """`server` gives the change that the server's own code makes of an upload."""
    uploads = [box.signal(update) for update in held_out]
    pairs = [pair for pair in zip(held_out, uploads, strict=True) if np.isfinite(pair[1]).all()]
    if not any((upload != box.offset).any() for _, upload in pairs):
        return as_sent

    def error_of(decode: Map, limit: float) -> float:
        worst = 0.0
        try:
            for update, upload in pairs:
                if (worst := max(worst, misfit(decode(upload), update))) > limit:
                    break
        except FAILURES:
            return np.inf
        return worst

    best: Map = as_sent
    least = np.inf
    for family in _families(box, server):
        for decode in _until_failure(family):
            error = error_of(decode, max(least, _WORTH_CORRECTING))
            if _EXACT < error < _WORTH_CORRECTING and not box.is_random:
                better = corrected(box, decode)
                if (less := error_of(better, error / 2)) < error / 2:
                    decode, error = better, less
            if error < _GAIN * least:
                best, least = decode, error
                if error < _NEARLY_EXACT or _leaves_nothing(box, decode, pairs[0][1]):
                    return best
    return best


def _leaves_nothing(box: BlackBox, decode: Map, upload: np.ndarray) -> bool:
    """Whether the decoded update gives the same upload, so that what it lacks is not in there."""
    try:
        return same_upload(box.signal(decode(upload)), upload, box.offset)
    except FAILURES:
        return False


def _families(box: BlackBox, server: Map | None) -> Iterator[Iterator[Map]]:
    yield iter([as_sent])
    if server:
        yield iter([server])
    yield coordinatewise_decoders(box)
    yield _mixing_decoders(box)


def _mixing_decoders(box: BlackBox) -> Iterator[Map]:
    """For transforms that mix the coordinates."""

    def centred(solve: Map) -> Map:
        return lambda upload: solve(upload - box.offset)

    rng = box.streams.numpy("linear")
    if not is_linear(box.linear_part, box.size, rng):
        yield from _until_failure(curve_decoders(box))
        yield from _until_failure(gradient_decoders(box))
        return
    yield krylov_decoder(box, steps=12)
    yield from _until_failure(gradient_decoders(box))
    yield from map(centred, _until_failure(linear_decoders(box.linear_part, box.size, rng)))
    yield from _until_failure(rotation_decoders(box))
    yield krylov_decoder(box, steps=60)
    if not is_linear(box.linear_part, box.size, rng, _EXACT):
        yield from curve_decoders(box)


def _until_failure(decoders: Iterator[Map]) -> Iterator[Map]:
    try:
        yield from decoders
    except FAILURES:
        return
