import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from fedpriv.judge.statistics import Estimate, auc, mean, proportion, verdict_for, with_control


def test_auc_agrees_with_scikit_learn_on_tied_scores():
    generator = np.random.default_rng(0)
    members, others = generator.integers(1, 9, 300), generator.integers(0, 8, 200)
    expected = roc_auc_score([1] * 300 + [0] * 200, [*members, *others])
    assert auc(members, others).score == pytest.approx(expected)


@pytest.mark.parametrize(("count", "shift"), [(5, 0), (30, 0), (300, 0), (30, 1.5)])
def test_auc_intervals_cover_the_truth(count, shift):
    generator, trials = np.random.default_rng(count), 400
    truth = stats.norm.cdf(shift / np.sqrt(2))
    found = [
        auc(generator.normal(shift, size=count), generator.normal(size=count))
        for _ in range(trials)
    ]
    missed = sum(not each.low <= truth <= each.high for each in found)
    assert missed <= stats.binom.ppf(0.999, trials, 0.05)


def test_two_perfectly_ranked_records_prove_nothing():
    assert verdict_for(auc(np.array([2.0, 3.0]), np.array([0.0, 1.0])), 0.5) == "inconclusive"


@pytest.mark.parametrize("successes", [0, 7, 20])
def test_proportions_agree_with_scipy(successes):
    expected = stats.binomtest(successes, 20).proportion_ci()
    assert proportion(successes, 20).interval == pytest.approx(tuple(expected))


def test_means_agree_with_scipy():
    values = np.random.default_rng(0).normal(size=9)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert mean(values).interval == pytest.approx(tuple(expected))


def test_a_controls_error_widens_the_interval():
    widened = with_control(Estimate(0.5, 0.47, 0.53), Estimate(0.2, 0.16, 0.24))
    assert widened.interval == pytest.approx((0.45, 0.55))


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [
        (0.51, 0.53, "leaks"),
        (0.47, 0.54, "not_detected"),
        (0.47, 0.56, "inconclusive"),
        (0.30, 0.40, "inconclusive"),
    ],
)
def test_verdicts(low, high, verdict):
    assert verdict_for(Estimate((low + high) / 2, low, high), 0.5) == verdict
