"""Each task's metrics and loss against another library or a closed form."""

import numpy as np
import pytest
import torch
from lifelines import KaplanMeierFitter
from lifelines.utils import concordance_index as lifelines_index
from sklearn import metrics

from fedpriv import InputError
from fedpriv.tasks import TASKS, Labels, Multilabel, Regression, Survival
from fedpriv.tasks.concordance import concordance_index
from fedpriv.tasks.fitting import fit_task
from fedpriv.tasks.labels import BETWEEN_CELLS


def labels(**columns):
    rows = [BETWEEN_CELLS.join(map(str, row)) for row in zip(*columns.values(), strict=True)]
    names, codes = np.unique(rows, return_inverse=True)
    return Labels(codes, tuple(names.tolist()), tuple(columns))


def made_up(task, count=300, seed=0):
    generator = np.random.default_rng(seed)
    flags = (generator.random((3, count)) < [[0.6], [0.3], [0.05]]).astype(int)
    amounts = generator.exponential(40, count).round()
    return {
        "regression": {"score": amounts},
        "multilabel": dict(zip("abc", flags, strict=True)),
        "survival": {"days": amounts, "died": flags[0]},
    }[task]


def fitted(task, count=300):
    given = labels(**made_up(task, count))
    found = TASKS[task].fit(given)
    outputs = np.random.default_rng(1).normal(size=(count, found.outputs)).round(1)
    return found, outputs.astype(np.float32), found.targets(given)


@pytest.mark.parametrize(("times", "risks"), [(3, 1), (3, 4), (10**6, 3), (5, 10**6), (300, 300)])
def test_the_c_index_is_that_of_lifelines_whatever_the_ties(times, risks):
    generator = np.random.default_rng(times + risks)
    for count, share in ((12, 0.5), (257, 1.0), (1000, 0.2)):
        time, event = generator.integers(times, size=count), generator.random(count) < share
        risk = generator.integers(risks, size=count) / 7
        expected = lifelines_index(time, -risk, event)
        assert concordance_index(time, event, risk) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize(
    ("time", "event", "risk"),
    [([1, 2], [0, 0], [1, 2]), ([2, 2], [1, 1], [1, 2]), ([1, 2], [1, 1], [1, np.nan])],
)
def test_the_c_index_is_nan_where_nothing_can_be_compared(time, event, risk):
    assert np.isnan(concordance_index(*map(np.array, (time, event, risk))))


def test_regression_agrees_with_scikit_learn_in_the_outcomes_units():
    task, outputs, targets = fitted("regression")
    truth, said = made_up("regression")["score"], task.predictions(outputs)["score"]
    assert {"r2": task.score(outputs, targets), **task.other_metrics(outputs, targets)} == (
        pytest.approx(
            {
                "r2": metrics.r2_score(truth, said),
                "rmse": metrics.root_mean_squared_error(truth, said),
                "mae": metrics.mean_absolute_error(truth, said),
            },
            rel=1e-6,
        )
    )


def test_multilabel_agrees_with_scikit_learn_and_skips_a_label_that_nobody_has():
    task, outputs, targets = fitted("multilabel")
    other = task.other_metrics(outputs, targets)
    each = metrics.roc_auc_score(targets, outputs, average=None)
    assert task.score(outputs, targets) == pytest.approx(each.mean())
    assert [other[f"auc of {name}"] for name in "abc"] == pytest.approx(each)
    assert other["micro_auc"] == pytest.approx(
        metrics.roc_auc_score(targets, outputs, average="micro")
    )
    assert other["accuracy_per_label"] == pytest.approx(
        1 - metrics.hamming_loss(targets, outputs > 0)
    )
    said = task.predictions(outputs)
    expected = sum(metrics.log_loss(has, said[n]) for n, has in zip("abc", targets.T, strict=True))
    assert task.loss(*map(torch.tensor, (outputs, targets))).mean() == pytest.approx(expected, 1e-5)
    targets[:, 2] = 0
    assert task.score(outputs, targets) == pytest.approx(each[:2].mean())


def test_a_weighted_metric_is_that_of_the_repeated_records(task):
    found, outputs, targets = fitted(task)
    counts = np.random.default_rng(2).poisson(1, (70, len(targets))).astype(np.uint8)
    counts[1], counts[1, 0] = 0, 3
    metric = found.metrics()[found.metric]
    expected = [metric.compute(outputs.repeat(c, 0), targets.repeat(c, 0)) for c in counts]
    assert np.isnan(expected).tolist() == [index == 1 for index in range(len(counts))]
    np.testing.assert_allclose(metric.weighted(outputs, targets, counts), expected)


def test_a_model_that_knows_nothing_scores_chance(task):
    found, _, targets = fitted(task)
    outputs = np.tile(found.baseline_output(targets), (len(targets), 1))
    assert found.score(outputs, targets) == pytest.approx(0.5 * (task != "regression"), abs=1e-6)


def test_the_hazard_loss_is_minus_the_log_likelihood():
    task = Survival(outputs=2, ends=(10.0, 20.0), base_logits=(-1.0, 0.5))
    first, second = 1 / (1 + np.exp(-np.array([-1 + 0.3 - 0.8 / 4, 0.5 + 0.3 + 0.8 / 4])))
    likelihoods = {
        (0, 1): first,
        (10, 1): first,
        (11, 1): (1 - first) * second,
        (99, 1): (1 - first) * (1 - second),
        (0, 0): 1,
        (10, 0): 1 - first,
        (15, 0): (1 - first) * (1 - second) ** 0.5,
        (99, 0): (1 - first) * (1 - second),
    }
    outputs, targets = torch.tensor([[0.3, 0.8]] * 8), torch.tensor(list(likelihoods)).float()
    np.testing.assert_allclose((-task.loss(outputs, targets)).exp(), [*likelihoods.values()], 1e-6)
    said = task.predictions(outputs.numpy())
    assert said["survival_at_20"][0] == pytest.approx(likelihoods[99, 0])


def test_the_baseline_survival_curve_is_near_kaplan_and_meiers():
    columns = made_up("survival", 3000)
    task = Survival.fit(labels(**columns))
    expected = KaplanMeierFitter().fit(columns["days"], columns["died"]).predict(list(task.ends))
    _, *curve = task.predictions(np.zeros((1, 2))).values()
    # The last interval is long, and its censored records are counted only roughly.
    np.testing.assert_allclose(np.ravel(curve)[:-1], expected[:-1], atol=0.015)


@pytest.mark.parametrize(("start", "step"), [(0, 0.001), (0, 30), (2000, 1)])
def test_times_in_any_unit_get_intervals_with_like_numbers_of_events(start, step):
    given = labels(t=(start + step * (1 + np.arange(200) % 20)).round(3), e=[1] * 200)
    task = Survival.fit(given)
    assert task.ends == pytest.approx(start + step * np.arange(2, 21, 2))
    assert task.base_logits[0] == pytest.approx(np.log(1 / 9), abs=0.1)


def test_the_membership_signal_orders_records_as_the_loss_does_even_when_sure(task):
    found, outputs, targets = fitted(task)
    outputs = torch.tensor(outputs * np.linspace(0, 30, len(outputs))[:, None]).requires_grad_()
    loss, signal = (
        f(outputs, torch.tensor(targets)) for f in (found.loss, found.membership_signal)
    )
    assert (signal[loss.argsort()].diff() <= 1e-9).all()
    assert (
        signal.isfinite().all() and torch.autograd.grad(signal.sum(), outputs)[0].isfinite().all()
    )


def test_targets_come_back_from_the_slopes_of_the_loss(task):
    found, outputs, targets = fitted(task)
    given = torch.tensor(outputs, requires_grad=True)
    slopes = torch.autograd.grad(found.loss(given, torch.tensor(targets)).sum(), given)[0].numpy()
    guesses = found.targets_from_slopes(outputs, slopes)
    assert np.mean(found.strata(guesses) == found.strata(targets)) > 0.9
    if task != "survival":
        np.testing.assert_allclose(guesses, targets, atol=1e-5)


def test_no_training_record_shapes_the_task(task):
    is_test, ours, others = np.arange(300) < 100, made_up(task), made_up(task, seed=1)
    swapped = {name: np.where(is_test, ours[name], others[name]) for name in ours}
    (one, before), (other, after) = (
        fit_task(TASKS[task], labels(**each), is_test) for each in (ours, swapped)
    )
    assert one == other and not np.array_equal(before, after)
    np.testing.assert_array_equal(before[is_test], after[is_test])


def test_a_mistyped_or_very_large_outcome_leaves_the_scale_usable():
    values = 1.7e9 + np.random.default_rng(0).normal(0, 10, 500).round(2)
    values[0] = 0
    task = Regression.fit(labels(when=values))
    assert task.spread == pytest.approx(10, rel=0.1)
    said = task.predictions(task.targets(labels(when=values))[:, None])["when"]
    np.testing.assert_allclose(said[1:], values[1:], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("kind", "columns", "message"),
    [
        (Regression, {"y": [1, "<5", 3]}, "the column 'y' has '<5'"),
        (Regression, {"y": [1, 2, "inf"]}, "has 'inf'"),
        (Regression, {"y": [1, 2, 1e30]}, "out of all proportion"),
        (Regression, {"y": [4, 4, 5]}, "every test record has the outcome 4"),
        (Regression, {"y": [1, 2, 3], "z": [1, 2, 3]}, "one column"),
        (Multilabel, {"a": [0, 1, 1], "b": [0, 1, 2]}, "0 or 1, but the column 'b' has '2'"),
        (Multilabel, {"a": [0, 0, 1], "b": [1, 1, 0]}, "the same labels"),
        (Survival, {"t": [1, 2, 3]}, "data.event"),
        (Survival, {"t": [1, 2, -3], "e": [1, 1, 1]}, "the time -3"),
        (Survival, {"t": [1, 2, 3], "e": [1, 2, 1]}, "data.event: each value must be 0 or 1"),
        (Survival, {"t": [1, 2, 3], "e": [0, 0, 1]}, "no test record has an event"),
    ],
)
def test_unusable_labels_are_refused_with_their_cause(kind, columns, message):
    with pytest.raises(InputError, match=message):
        fit_task(kind, labels(**columns), np.array([True, True, False]))
