import os

import numpy as np
import pytest
from scipy import stats

from fedpriv.tasks import Classification, Regression, Survival
from fedpriv.utility.intervals import Estimate, as_difference, interval, over_seeds
from fedpriv.utility.resampling import NotMeasurableError, Resamples

METRICS = Classification(outputs=2).metrics()
TRIALS = int(os.environ.get("COVERAGE_TRIALS", 200))


def measured(metric, outputs, targets, persons=None):
    estimate = Resamples(metric, targets, persons).estimate(outputs, np.arange(len(targets)))
    return estimate, interval(estimate, metric.lowest, metric.highest)


def logits(scores):
    return np.c_[np.zeros_like(scores), scores]


@pytest.mark.parametrize(("right", "records"), [(150, 200), (48, 50), (30, 30), (0, 30)])
def test_an_accuracys_interval_is_the_exact_binomial_one(right, records):
    outputs = logits(np.where(np.arange(records) < right, 1.0, -1.0))
    _, found = measured(METRICS["accuracy"], outputs, np.ones(records, dtype=int))
    assert found == pytest.approx(stats.binomtest(right, records).proportion_ci(), abs=0.015)


def placements(scores, targets):
    """DeLong's: for each case the share of controls below it, and the reverse."""
    wins = scores[targets == 1, None] > scores[targets == 0]
    return wins.mean(axis=1), wins.mean(axis=0)


def test_the_errors_of_an_auc_and_of_a_difference_are_delongs():
    random = np.random.default_rng(0)
    targets = (random.random(1500) < 0.15).astype(int)
    first = targets + random.normal(size=1500)
    second = first + 0.3 * random.normal(size=1500)
    one, other = (measured(METRICS["auc"], logits(each), targets)[0] for each in (first, second))
    ours, theirs = placements(first, targets), placements(second, targets)
    single = sum(each.var(ddof=1) / len(each) for each in ours)
    paired = sum((a - b).var(ddof=1) / len(a) for a, b in zip(ours, theirs, strict=True))
    assert (one.variance, (one - other).variance) == pytest.approx((single, paired), rel=0.15)
    assert paired < single / 5


def test_repeating_a_persons_record_does_not_narrow_the_interval():
    random = np.random.default_rng(0)
    targets = random.integers(2, size=100)
    outputs, persons = logits(targets + random.normal(size=100)), np.arange(100).repeat(9)
    _, once = measured(METRICS["auc"], outputs, targets)
    _, by_person = measured(METRICS["auc"], outputs[persons], targets[persons], persons)
    _, by_record = measured(METRICS["auc"], outputs[persons], targets[persons])
    assert by_person == pytest.approx(once)
    assert np.ptp(by_record) < 0.4 * np.ptp(once)


def test_seeds_that_disagree_widen_a_mean_difference():
    noise = np.random.default_rng(0).normal(0, 0.001, size=1000)
    values = [0.01, 0.05, 0.03]
    found = over_seeds([Estimate(value, value + noise, 500) for value in values])
    assert found.interval == pytest.approx(
        stats.ttest_1samp(values, 0).confidence_interval(), abs=1e-3
    )
    agreed = over_seeds([Estimate(0.03, 0.03 + noise, 500)] * 3)
    assert agreed.interval == pytest.approx((0.028, 0.032), abs=2e-4)
    assert found.is_tied and not agreed.is_tied


def two_classes(random, persons, prevalence, separation):
    targets = (random.random(persons[-1] + 1) < prevalence).astype(int)[persons]
    return logits(separation * (targets - 0.5) + within(random, persons)), targets


def numbers(random, persons):
    signal = within(random, persons)
    return signal[:, None], signal + within(random, persons)


def times(random, persons):
    risk = within(random, persons)
    event, end = random.exponential(np.exp(-risk)), random.exponential(size=len(risk))
    return risk[:, None], np.c_[np.minimum(event, end), event < end]


def within(random, persons):
    """Standard normal, with a correlation of 0.8 between one person's records."""
    shared, own = random.normal(size=persons[-1] + 1)[persons], random.normal(size=len(persons))
    return np.sqrt(0.8) * shared + np.sqrt(0.2) * own


@pytest.mark.statistical
@pytest.mark.parametrize(
    ("name", "draw", "settings", "count", "each"),
    [
        ("accuracy", two_classes, (0.5, 2.5), 30, 1),
        ("balanced_accuracy", two_classes, (0.1, 2), 100, 1),
        ("auc", two_classes, (0.1, 2), 100, 1),
        ("auc", two_classes, (0.3, 1), 40, 3),
        ("r2", numbers, (), 8, 10),
        ("c_index", times, (), 40, 1),
    ],
)
def test_intervals_cover_the_true_value_and_the_true_difference(
    name, draw, settings, count, each, monkeypatch
):
    monkeypatch.setattr("fedpriv.utility.resampling._MOST_RESAMPLES", 200)
    kind = {"r2": Regression, "c_index": Survival}.get(name, Classification)
    metric, random = kind(outputs=1).metrics()[name], np.random.default_rng(2024)

    def sample(count):
        persons = np.arange(count).repeat(each)
        outputs, targets = draw(random, persons, *settings)
        worse = outputs + 0.7 * within(random, persons)[:, None] * (outputs != 0)
        return outputs, worse, targets, persons

    outputs, worse, targets, _ = sample(60_000 // each)
    truth = metric.compute(outputs, targets)
    true_difference = truth - metric.compute(worse, targets)
    covered = []
    while len(covered) < TRIALS:
        outputs, worse, targets, persons = sample(count)
        resamples, rows = Resamples(metric, targets, persons), np.arange(len(persons))
        try:
            one, other = (resamples.estimate(model, rows) for model in (outputs, worse))
        except NotMeasurableError:
            continue
        low, high = interval(one, metric.lowest, metric.highest)
        least, most = as_difference(one - other).interval
        covered.append((low <= truth <= high, least <= true_difference <= most))
    print(name, count, each, np.mean(covered, axis=0))
    # Three standard errors below 95%.
    assert np.mean(covered, axis=0).min() >= 0.95 - 3 * np.sqrt(0.95 * 0.05 / TRIALS)
