"""The three parts of the sampled Gaussian mechanism: sample, clip, add noise.

Every path calls them through this module (`gaussian.add_noise(...)`), so there is one place to
review, and one place for a test to plant a fault.
"""

import math

import numpy as np
import torch
from torch import Tensor

_BLOCK = 1 << 15  # values made at a time, so that the intermediate arrays stay in cache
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
    noise = total if total.is_cpu else torch.zeros(len(total))
    for block in noise.split(_BLOCK):
        _add_box_muller(block, deviation, rng)
    if noise is not total:
        total.add_(noise.to(total.device))


def _add_box_muller(block: Tensor, deviation: float, rng: np.random.Generator) -> None:
    """Box and Muller's transform. `torch.normal_` stops at 5.8 deviations; this passes 9."""
    pairs = (len(block) + 1) // 2
    bits = rng.bit_generator.random_raw(pairs).view(np.int32)
    draws = bits.astype(np.float32)
    uniform = np.abs(draws[:pairs], out=draws[:pairs])
    if uniform.min() < _COARSE:
        coarse = uniform < _COARSE
        uniform[coarse] = _COARSE * (1 - rng.random(np.count_nonzero(coarse)))
    uniform *= 2.0**-31
    draws[pairs:] *= math.pi * 2.0**-31
    radius, angle = torch.from_numpy(draws).split(pairs)
    radius.log_().mul_(-2).sqrt_()
    rest = len(block) - pairs
    block[:pairs].addcmul_(radius, angle.cos(), value=deviation)
    block[pairs:].addcmul_(radius[:rest], angle.sin_()[:rest], value=deviation)
