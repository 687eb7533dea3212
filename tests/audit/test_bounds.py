"""The audit's statistics: published values, power, and false alarms."""

import math
from dataclasses import replace

import numpy as np
import pytest

from fedpriv.accounting import Guarantee, gaussian_epsilon
from fedpriv.judge.audit.bounds import (
    Tally,
    corrected,
    epsilon_estimate,
    epsilon_lower,
    epsilon_lower_gaussian,
    tallies,
)
from fedpriv.judge.audit.scoring import audit_finding

TRIALS = 200
PROVED = Guarantee(
    unit="record",
    observer="server",
    epsilon=4.89,
    delta=1e-6,
    adjacency="add_remove",
    accountant="prv",
    reason="",
    max_advantage=0.38,
    vacuous=False,
)


def randomised_response(epsilon):
    def scores(heads, rng):
        truthful = rng.random(len(heads)) < 1 / (1 + math.exp(-epsilon))
        return np.where(heads == truthful, 1.0, -1.0)

    return scores


def gaussian(heads, rng):
    return heads - 0.5 + rng.normal(size=len(heads))


def laplace(heads, rng):
    return heads - 0.5 + rng.laplace(size=len(heads))


def noise(heads, rng):
    return rng.normal(size=len(heads))


def play(mechanism, canaries, seed):
    rng = np.random.default_rng(seed)
    heads = rng.random(canaries) < 0.5
    return mechanism(heads, rng), heads


def bounds(bound, mechanism, delta, canaries=1000, trials=TRIALS):
    games = (play(mechanism, canaries, seed) for seed in range(trials))
    return np.array([max(corrected(bound, tallies(*game), delta, 0.95)) for game in games])


@pytest.mark.parametrize(
    ("canaries", "delta", "published"), [(100, 0, 0.7022), (100, 1e-4, 0.6995), (1000, 1e-4, 0.673)]
)
def test_published_values_of_steinke_nasr_and_jagielski(canaries, delta, published):
    assert epsilon_lower(Tally(canaries, 100, 75), delta) == pytest.approx(published, abs=1e-4)


@pytest.mark.parametrize(
    ("mechanism", "epsilon", "delta"),
    [
        (gaussian, gaussian_epsilon(1, 1e-6), 1e-6),
        (laplace, 1.0, 0),
        (randomised_response(2), 2.0, 0),
        (noise, 0, 1e-6),
        (lambda heads, rng: np.zeros(len(heads)), 0, 1e-6),
    ],
    ids=["gaussian", "laplace", "randomised response", "pure noise", "all tied"],
)
def test_false_alarms_stay_within_five_percent(mechanism, epsilon, delta):
    assert np.mean(bounds(epsilon_lower, mechanism, delta) > epsilon) <= 0.05


@pytest.mark.parametrize(("mechanism", "shift"), [(gaussian, 1), (noise, 0)])
def test_false_alarms_of_the_gaussian_audit_stay_within_five_percent(mechanism, shift):
    found = bounds(epsilon_lower_gaussian, mechanism, 1e-6)
    assert np.mean(found > gaussian_epsilon(shift, 1e-6)) <= 0.05


def test_the_bound_is_nearly_tight_for_randomised_response():
    found = bounds(epsilon_lower, randomised_response(2), 0, canaries=20_000, trials=5)
    assert 1.9 < np.median(found) < 2


def test_the_gaussian_audit_overshoots_on_another_curve_and_so_never_refutes():
    scores, heads = play(randomised_response(2), 5000, seed=0)
    finding = audit_finding(scores, heads, replace(PROVED, epsilon=2.0), delta=1e-6)
    assert finding.metrics["epsilon_lower_gaussian"] > 2.5
    assert not finding.refuted


def test_the_estimate_recovers_a_gaussian_and_is_absent_without_spread():
    scores, heads = play(gaussian, 200_000, seed=0)
    # The shift's standard error is 0.5%.
    assert epsilon_estimate(scores, heads, 1e-6) == pytest.approx(4.887, rel=0.03)
    assert epsilon_estimate(heads - 0.5, heads, 1e-6) is None


def test_a_claim_below_the_bound_is_refuted():
    game = play(gaussian, 20_000, seed=0)
    upheld, refuted = (audit_finding(*game, PROVED, delta=1e-6, claimed=e) for e in (3, 1))
    assert (upheld.verdict, upheld.refuted, upheld.interval[1]) == ("leaks", False, 4.89)
    assert refuted.refuted
    assert "claimed ε = 1 is refuted" in refuted.summary


def test_an_audit_that_finds_nothing_clears_nothing():
    scores, heads = play(noise, 1000, seed=0)
    for epsilon, verdict in [
        (4.89, "inconclusive"),
        (None, "inconclusive"),
        (0.01, "not_detected"),
    ]:
        finding = audit_finding(scores, heads, replace(PROVED, epsilon=epsilon), delta=1e-6)
        assert (finding.score, finding.verdict) == (0, verdict)
    scores[0] = np.nan
    failed = audit_finding(scores, heads, PROVED, delta=1e-6)
    assert (failed.score, failed.verdict) == (None, "inconclusive")
