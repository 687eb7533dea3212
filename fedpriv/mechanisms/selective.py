"""Selective sharing (Shokri and Shmatikov 2015): upload part of the update."""

import math

import numpy as np

from fedpriv.accounting import Event, SparseVectorEvent, UnprotectedEvent
from fedpriv.mechanisms.upload import Upload
from fedpriv.scenario.schema import SelectiveConfig
from fedpriv.streams import Streams

DEFAULT_BOUND = 0.001
DEFAULT_THRESHOLD = 0.0001

# Laplace scales, in units of bound / epsilon_per_parameter. A clamped value has sensitivity
# 2 × bound, so the first two spend 8/9 of the budget on picking and the third 1/9 on the value.
THRESHOLD_SCALE = 4.5
COMPARISON_SCALE = 9.0
RELEASE_SCALE = 18.0

_CHUNK = 8192
_UNPROTECTED = {
    "largest": "selective sharing picks the largest values by the data and adds no noise",
    "random": "selective sharing uploads exact values at random coordinates and adds no noise",
    "threshold": "selective sharing picks values above a threshold by the data and adds no noise",
}


def upload_limit(config: SelectiveConfig, parameters: int) -> int:
    """The most values in one upload (the paper's c): at least one."""
    return max(1, math.floor(round(config.upload_fraction * parameters, 6)))


def selection_event(config: SelectiveConfig, parameters: int) -> Event:
    if config.epsilon_per_parameter is None:
        return UnprotectedEvent(reason=_UNPROTECTED[config.select])
    return SparseVectorEvent(
        epsilon_per_parameter=config.epsilon_per_parameter,
        upload_limit=upload_limit(config, parameters),
    )


def select(update: np.ndarray, config: SelectiveConfig, streams: Streams) -> Upload:
    size = len(update)
    limit = upload_limit(config, size)
    threshold = DEFAULT_THRESHOLD if config.threshold is None else config.threshold
    if config.epsilon_per_parameter is not None:
        bound = config.bound or DEFAULT_BOUND
        rng = streams.numpy("select")
        return _sparse_vector(update, limit, bound, threshold, config.epsilon_per_parameter, rng)
    indices = None
    if config.select == "threshold":
        indices = np.flatnonzero(np.abs(update) > threshold)
        indices = indices[_subset(len(indices), limit, streams.numpy("select"))]
    elif limit < size and config.select == "random":
        indices = _subset(size, limit, streams.numpy("select"))
    elif limit < size:
        indices = _largest(np.abs(update), limit)
    values = update if indices is None else update.take(indices)
    if config.bound is not None:
        values = values.clip(-config.bound, config.bound)
    return Upload(values, None if indices is None else indices.astype(np.int32), size)


def _subset(count: int, limit: int, rng: np.random.Generator) -> np.ndarray:
    if count <= limit:
        return np.arange(count)
    return np.sort(rng.choice(count, limit, replace=False, shuffle=False).astype(np.int32))


def _largest(sizes: np.ndarray, limit: int) -> np.ndarray:
    """Sorted coordinates. Ties go to the lowest, and zeros are not worth sending."""
    least = np.partition(sizes, len(sizes) - limit)[-limit]
    indices = np.flatnonzero(sizes >= least if least > 0 else sizes > 0)
    if (excess := len(indices) - limit) > 0:
        indices = np.delete(indices, np.flatnonzero(sizes[indices] == least)[-excess:])
    return indices


def laplace(scale: float, count: int, rng: np.random.Generator) -> np.ndarray:
    """Laplace noise as a difference of exponentials, which NumPy draws without a logarithm."""
    return scale * (rng.standard_exponential(count) - rng.standard_exponential(count))


def _sparse_vector(
    update: np.ndarray,
    limit: int,
    bound: float,
    threshold: float,
    epsilon: float,
    rng: np.random.Generator,
) -> Upload:
    # The clamp comes before any noise: it is what bounds the sensitivity.
    clamped = update.clip(-bound, bound)
    unit = bound / epsilon
    order = rng.permutation(len(update))
    bars = (threshold + laplace(THRESHOLD_SCALE * unit, limit, rng)).tolist()
    indices = np.sort(order[_passing(clamped, order, bars, COMPARISON_SCALE * unit, rng)])
    noised = clamped[indices] + laplace(RELEASE_SCALE * unit, len(indices), rng)
    values = noised.clip(-bound, bound).astype(np.float32)
    return Upload(values, indices.astype(np.int32), len(update))


def _passing(
    values: np.ndarray, order: np.ndarray, bars: list[float], scale: float, rng: np.random.Generator
) -> list[int]:
    """Places in `order` whose noisy size reaches the current bar. Each one uses up its bar."""
    places: list[int] = []
    bar = bars.pop()
    for start in range(0, len(order), _CHUNK):
        sizes = np.abs(values[order[start : start + _CHUNK]])
        for place, size in enumerate((sizes + laplace(scale, len(sizes), rng)).tolist(), start):
            if size >= bar:
                places.append(place)
                if not bars:
                    return places
                bar = bars.pop()
    return places
