"""Straighten one monotone curve that is applied to every value, before or after a linear map."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.interpolate import CubicSpline

from fedpriv.threat.decoding.blackbox import BlackBox, Map
from fedpriv.threat.decoding.linear import is_linear, linear_decoders

_LEVELS = np.geomspace(1e-4, 1e4, 97)
_LEAST_POINTS = 24


def curve_decoders(box: BlackBox) -> Iterator[Map]:
    """Along one coordinate the linear map is only a factor, so what is seen there is the curve."""
    size, rng, probe = box.size, box.streams.numpy("curves"), np.zeros(box.size)

    def centred(update: np.ndarray) -> np.ndarray:
        return box(update) - box.offset

    def along(level: float) -> np.ndarray:
        probe[0] = level
        return centred(probe)

    response, levels = along(box.typical), box.typical * _LEVELS
    place = int(np.abs(response).argmax())
    if abs(along(3 * box.typical)[place]) <= abs(response[place]):
        return
    sides = [np.array([along(sign * each)[place] for each in levels]) for sign in (1, -1)]
    halves = [_inverse(levels, side) for side in sides]
    if halves[0] is None or halves[1] is None:
        return
    straighten = partial(_by_sign, np.sign(response[place]), halves[0], halves[1])

    def curve_last(update: np.ndarray) -> np.ndarray:
        factor = box.typical / np.abs(update).max()
        return straighten(centred(factor * update)) / factor

    def curve_first(bent: np.ndarray) -> np.ndarray:
        factor = abs(response[place]) / np.abs(bent).max()
        return centred(straighten(factor * bent)) / factor

    if is_linear(curve_last, size, rng):
        for solve in linear_decoders(curve_last, size, rng):
            yield partial(lambda solve, upload: solve(straighten(upload - box.offset)), solve)
    if is_linear(curve_first, size, rng):
        for solve in linear_decoders(curve_first, size, rng):
            yield partial(lambda solve, upload: straighten(solve(upload - box.offset)), solve)


def _by_sign(rising: float, positive: Map, negative: Map, values: np.ndarray) -> np.ndarray:
    result = np.zeros(len(values))
    for sign, half in ((1, positive), (-1, negative)):
        chosen = sign * rising * values > 0
        result[chosen] = sign * half(np.abs(values[chosen]))
    return result


def _inverse(levels: np.ndarray, seen: np.ndarray) -> Map | None:
    """From the size of a result to that of its input. Logarithms make any power a straight line."""
    sizes = np.nan_to_num(np.abs(seen), nan=0, posinf=0)
    # Where the curve has all but stopped rising, rounding would make a spline swing.
    rising = sizes > 1.01 * np.maximum.accumulate(np.append(0, sizes[:-1]))
    if rising.sum() < _LEAST_POINTS:
        return None
    knots = np.log(sizes[rising])
    spline = CubicSpline(knots, np.log(levels[rising]))

    def invert(values: np.ndarray) -> np.ndarray:
        logs = np.log(values)
        inside = logs.clip(knots[0], knots[-1])
        return np.exp(spline(inside) + np.minimum(logs - inside, 0))

    return invert
