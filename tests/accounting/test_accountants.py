"""The accountants against published figures, closed forms, dp-accounting and Opacus."""

import math
import subprocess
import sys

import numpy as np
import pytest
from dp_accounting.pld import privacy_loss_distribution as reference
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import ndtr, ndtri

from fedpriv.accounting import ACCOUNTANTS, AccountingError, gaussian_epsilon, noise_for_epsilon
from fedpriv.accounting.accountants import account, ceiling, profile
from fedpriv.accounting.loss_distribution import loss_distributions
from fedpriv.accounting.pairs import Step, compose
from fedpriv.accounting.renyi import ORDERS, divergences
from fedpriv.accounting.tradeoff import EPSILONS, TradeOff, pure_deltas

# Noise multiplier, sample rate, steps, δ, and dp-accounting's RDP and PLD results.
VECTORS = [
    (4, 0.01, 10_000, 1e-5, 1.0355, 0.947),
    (1.1, 256 / 60_000, 14_062, 1e-5, 2.5966, 2.3817),
    (1.056, 0.02, 5_000, 1e-5, 9.1768, 8.4718),
    (1, 0.1, 100, 1e-5, 7.9039, 7.0466),
    (0.3, 0.2, 500, 1e-5, 1453.7, 577.27),
    (1, 1, 1, 1e-6, 5.2215, 4.8866),
]
seeded = settings(derandomize=True, deadline=None, max_examples=40, database=None)


def logarithmic(low, high):
    return st.floats(math.log(low), math.log(high)).map(math.exp)


def sampled(noise, rate, count):
    return compose([(Step(1 / noise, rate), count)])


@pytest.mark.parametrize(("noise", "rate", "count", "delta", "rdp", "pld"), VECTORS)
def test_published_vectors(noise, rate, count, delta, rdp, pld):
    tight = account(sampled(noise, rate, count), delta, "prv")
    assert (tight.accountant, tight.note) == ("prv", "")
    assert pld <= tight.epsilon <= 1.005 * pld
    assert tight.epsilon < account(sampled(noise, rate, count), delta, "rdp").epsilon <= 1.01 * rdp


@pytest.mark.parametrize(
    ("accountant", "published"),
    [
        ("naive", [571.7, 57.17, 5.717, 0.5717]),
        ("advanced", [299.8, 37.84, 7.454, 1.996]),
        ("zcdp", [49.01, 5.679, 0.9866, 0.2489]),
    ],
)
def test_noise_multipliers_of_jayaraman_and_evans(accountant, published):
    found = [
        noise_for_epsilon(epsilon, sample_rate=0.02, steps=5000, delta=1e-5, accountant=accountant)
        for epsilon in (1, 10, 100, 1000)
    ]
    assert found == pytest.approx(published, rel=2e-3)


@seeded
@given(logarithmic(0.05, 1000), logarithmic(1, 1e5), logarithmic(1e-80, 1e-2))
def test_grid_is_never_below_the_exact_gaussian_and_close_above_it(noise, count, delta):
    distributions = loss_distributions(sampled(noise, 1.0, int(count)), delta)
    exact = gaussian_epsilon(math.sqrt(int(count)) / noise, delta)
    for distribution in distributions:
        assert exact - 1e-9 <= distribution.epsilon(delta) <= 1.005 * exact + 1e-6


@seeded
@given(logarithmic(0.05, 30), logarithmic(1e-3, 0.99), logarithmic(1e-60, 1e-5))
def test_one_sampled_step_matches_amplification_by_sampling(noise, rate, delta):
    # For one step the amplification lemma is an equality.
    unsampled = gaussian_epsilon(1 / noise, delta / rate)
    exact = np.logaddexp(math.log1p(-rate), math.log(rate) + unsampled)
    found = account(sampled(noise, rate, 1), delta, "prv").epsilon
    assert exact - 1e-12 <= found <= 1.005 * exact + 1e-6


@seeded
@given(logarithmic(0.05, 1000), logarithmic(1e-3, 1), logarithmic(1, 1e5), logarithmic(1e-12, 1e-2))
def test_no_accountant_goes_below_the_tight_one(noise, rate, count, delta):
    steps = sampled(noise, min(rate, 1), int(count))
    tight = account(steps, delta, "prv").epsilon
    assert 0 <= tight < math.inf
    for accountant in ACCOUNTANTS:
        found = account(steps, delta, accountant).epsilon
        assert tight <= found <= 1.002 * ceiling(steps, delta, accountant)


def test_an_unsound_corner_of_a_formula_gives_the_tight_epsilon_and_says_so():
    steps = sampled(0.5, 0.01, 2)
    found = account(steps, 1e-5, "naive")
    assert found.epsilon == account(steps, 1e-5, "prv").epsilon
    assert found.accountant == "prv"
    assert "naive" in found.note


@pytest.mark.parametrize("steps", [sampled(1e-4, 0.1, 10), sampled(1, 1e-3, 10**12)])
def test_steps_beyond_the_grid_fall_back_and_say_so(steps):
    found = account(steps, 1e-5, "prv")
    assert 1e5 < found.epsilon < math.inf
    assert found.accountant == "rdp"
    assert "fell back" in found.note
    assert profile(steps)[0] > 0.6


def test_renyi_divergences_and_the_tight_epsilon_agree_with_opacus():
    from opacus.accountants import PRVAccountant
    from opacus.accountants.analysis.rdp import compute_rdp

    orders = ORDERS[25:55]
    for noise, rate in [(0.6, 0.2), (1.1, 0.004), (8, 0.05)]:
        theirs = compute_rdp(q=rate, noise_multiplier=noise, steps=100, orders=list(orders))
        ours = divergences(sampled(noise, rate, 100))[25:55]
        assert ours == pytest.approx(theirs, rel=1e-3)
    opacus = PRVAccountant()
    opacus.history = [(1.5, 0.05, 200)]
    ours = account(sampled(1.5, 0.05, 200), 1e-5, "prv").epsilon
    assert ours == pytest.approx(opacus.get_epsilon(1e-5) - 0.01, abs=0.01)


def test_both_directions_match_dp_accounting():
    theirs = reference.from_gaussian_mechanism(
        0.8, sampling_prob=0.2, value_discretization_interval=1e-3
    ).self_compose(20)
    epsilons = np.array([0, 0.3, 1, 2])
    removal, addition = (d.deltas(epsilons) for d in loss_distributions(sampled(0.8, 0.2, 20)))
    assert removal == pytest.approx(theirs._pmf_remove.get_delta_for_epsilon(epsilons), rel=3e-3)
    assert addition == pytest.approx(theirs._pmf_add.get_delta_for_epsilon(epsilons), rel=5e-3)
    assert addition[-1] < 0.5 * removal[-1]


@pytest.mark.parametrize("accountant", ACCOUNTANTS)
@pytest.mark.parametrize("target", [0.01, 1, 8, 3000])
def test_noise_for_epsilon_is_the_least_that_meets_the_target(accountant, target):
    noise = noise_for_epsilon(target, sample_rate=0.1, steps=300, delta=1e-6, accountant=accountant)
    assert account(sampled(noise, 0.1, 300), 1e-6, accountant).epsilon <= target
    assert account(sampled(0.998 * noise, 0.1, 300), 1e-6, accountant).epsilon > target


def test_twice_the_sensitivity_needs_twice_the_noise():
    asked = {"sample_rate": 0.1, "steps": 50, "delta": 1e-5, "accountant": "prv"}
    doubled = noise_for_epsilon(2, sensitivity=2, **asked)
    assert doubled == pytest.approx(2 * noise_for_epsilon(2, **asked), rel=1e-3)


@pytest.mark.parametrize("accountant", ["rdp", "naive"])
def test_an_unreachable_target_is_a_message(accountant):
    with pytest.raises(AccountingError, match="Raise the target"):
        noise_for_epsilon(1e-9, sample_rate=1, steps=10**6, delta=1e-12, accountant=accountant)


@pytest.mark.parametrize("shift", [0.05, 1.0, 3.0])
def test_trade_off_of_a_gaussian_is_the_closed_form(shift):
    curve = TradeOff.worst([profile(sampled(1 / shift, 1.0, 1))])
    fpr = np.array([1e-6, 1e-3, 0.1, 0.5, 0.9])
    exact = ndtr(ndtri(fpr) + shift)
    assert (curve.max_tpr(fpr) >= exact - 1e-12).all()
    assert curve.max_tpr(fpr) == pytest.approx(exact, rel=1e-3)
    assert curve.max_advantage == pytest.approx(2 * ndtr(shift / 2) - 1)
    assert 0 <= curve.max_auc - ndtr(shift / math.sqrt(2)) < 1e-3


def test_trade_off_of_a_pure_guarantee_is_randomised_response():
    curve = TradeOff.worst([pure_deltas(1.0)])
    assert curve.max_advantage == pytest.approx((math.e - 1) / (math.e + 1))
    assert curve.max_tpr(0.01) == pytest.approx(0.01 * math.e, rel=0.02)
    assert pure_deltas(10_550.0) == pytest.approx(np.ones(len(EPSILONS)))


def test_the_package_imports_neither_torch_nor_opacus():
    code = "import sys, fedpriv.accounting; sys.exit(bool({'torch', 'opacus'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
