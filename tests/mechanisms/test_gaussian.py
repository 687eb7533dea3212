"""The noise and the sampler follow their distributions. Bounds are five standard errors wide."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy import stats

from fedpriv.mechanisms import gaussian

DRAWS = 4_000_001  # odd, and many blocks


@pytest.fixture(scope="module")
def noise():
    total = torch.full((DRAWS,), 2.0)
    gaussian.add_noise(total, 3.0, np.random.Generator(np.random.SFC64(0)))
    return (total.double().numpy() - 2) / 3


def test_moments(noise):
    for power, (mean, variance) in {1: (0, 1), 2: (1, 2), 3: (0, 15), 4: (3, 96)}.items():
        assert abs(np.mean(noise**power) - mean) < 5 * math.sqrt(variance / DRAWS)


def test_kolmogorov_smirnov(noise):
    assert stats.kstest(noise[::3], "norm").pvalue > 0.001


@pytest.mark.parametrize("beyond", [2, 3, 4])
def test_tails(noise, beyond):
    expected = DRAWS * stats.norm.sf(beyond)
    for side in (noise, -noise):
        assert abs(np.count_nonzero(side > beyond) - expected) < 5 * math.sqrt(expected)


def test_the_two_values_of_a_pair_are_independent():
    total = torch.zeros(200_000)
    gaussian.add_noise(total, 1.0, np.random.default_rng(1))
    first, second = total.view(2, -1).numpy()
    for power in (1, 2):
        assert abs(np.corrcoef(first**power, second**power)[0, 1]) < 5 / math.sqrt(len(first))


def test_the_far_tail_goes_on_where_the_bits_run_out():
    zeros = SimpleNamespace(random_raw=lambda count: np.zeros(count, np.uint64))
    rng = SimpleNamespace(bit_generator=zeros, random=np.random.default_rng(0).random)
    total = torch.zeros(100_000)
    gaussian.add_noise(total, 1.0, rng)
    # Half a Gaussian pair's squared radius is exponential, so also its excess over any level.
    excess = total.double().view(2, -1).square().sum(0).numpy() / 2 - math.log(2**31 / 2**12)
    assert stats.kstest(excess, "expon").pvalue > 0.001


def test_poisson_samples_hold_each_row_independently():
    rng, count, rate, trials = np.random.default_rng(0), 12, 0.3, 8000
    held = np.zeros((trials, count))
    for trial in held:
        np.add.at(trial, gaussian.poisson_sample(count, rate, rng), 1)
    assert held.max() == 1
    assert np.abs(held.mean(0) - rate).max() < 5 * math.sqrt(rate * (1 - rate) / trials)
    # Batches of a fixed size would give a correlation of −1 / 11.
    assert np.abs(np.corrcoef(held.T) - np.eye(count)).max() < 5 / math.sqrt(trials)


def test_clip_factors():
    factors = gaussian.clip_factors(torch.tensor([0.0, 1.0, 2.0, 8.0, math.inf]), 2.0)
    assert factors.tolist() == [1, 1, 1, 0.25, 0]
