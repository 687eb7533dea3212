"""The three parts of the sampled Gaussian mechanism: sample, clip, add noise.

Every path calls them through this module (`gaussian.add_noise(...)`), so there is one place to
review, and one place for a test to plant a fault.
"""

import math

import numpy as np
import torch
from torch import Tensor

_BLOCK = 1 << 18  # values made at a time, which bounds the memory used
_DEVICE_BLOCK = 1 << 24
_COARSE = 1 << 12  # a 32-bit draw below this has too few digits left to shape the far tail


def poisson_sample(count: int, rate: float, rng: np.random.Generator) -> np.ndarray:
    """The sorted rows of a batch that holds each of `count` rows independently."""
    if rate >= 1:
        return np.arange(count)
    # Given its size, a Poisson sample is uniform; this costs the batch's size, not the data's.
    rows = rng.choice(count, rng.binomial(count, rate), replace=False, shuffle=False)
    rows.sort()
    return rows


def clip_factors(norms: Tensor, clip_norm: float) -> Tensor:
    """What to multiply each contribution by, so that its norm is at most `clip_norm`."""
    return clip_norm / norms.clamp(min=clip_norm)


def add_noise(total: Tensor, deviation: float, rng: np.random.Generator) -> None:
    """Add independent N(0, deviation²) noise to each value of a flat float32 tensor, in place."""
    if deviation == 0:
        return
    if not total.is_cpu:
        _add_on_device(total, deviation, rng)
        return
    values = total.numpy()
    for first in range(0, len(values), _BLOCK):
        _add_box_muller(values[first : first + _BLOCK], deviation, rng)


def draw_noise(size: int, deviation: float, rng: np.random.Generator) -> np.ndarray:
    """So many independent N(0, deviation²) values, in float32."""
    noise = np.zeros(size, dtype=np.float32)
    add_noise(torch.from_numpy(noise), deviation, rng)
    return noise


def _add_box_muller(block: np.ndarray, deviation: float, rng: np.random.Generator) -> None:
    """Box and Muller's transform. `torch.normal_` stops at 5.8 deviations; this passes 9."""
    pairs = (len(block) + 1) // 2
    draws = rng.bit_generator.random_raw(pairs).view(np.int32).astype(np.float32)
    radius, angle = draws[:pairs], draws[pairs:]
    np.abs(radius, out=radius)
    if radius.min() < _COARSE:
        coarse = radius < _COARSE
        radius[coarse] = _COARSE * (1 - rng.random(np.count_nonzero(coarse)))
    radius *= 2.0**-31
    torch.from_numpy(radius).log_()
    np.sqrt(np.negative(radius, out=radius), out=radius)
    radius *= math.sqrt(2) * deviation
    angle *= math.pi * 2.0**-31
    first = np.cos(angle)
    block[:pairs] += np.multiply(first, radius, out=first)
    second = np.sin(angle, out=angle)
    block[pairs:] += np.multiply(second, radius, out=second)[: len(block) - pairs]


def _add_on_device(total: Tensor, deviation: float, rng: np.random.Generator) -> None:
    """Drawn in float64, since a draw from 32 random bits never passes 6.7 deviations."""
    device, seed = total.device, int(rng.bit_generator.random_raw())
    generator = torch.Generator(device).manual_seed(seed)
    for block in total.split(_DEVICE_BLOCK):
        noise = torch.randn(len(block), generator=generator, dtype=torch.float64, device=device)
        block.add_(noise.float(), alpha=deviation)
