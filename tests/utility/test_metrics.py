import math
from dataclasses import dataclass

import numpy as np
import pytest
from scipy.special import softmax
from sklearn import dummy, metrics

from fedpriv.errors import InputError
from fedpriv.tasks import Classification, Task
from fedpriv.utility.assessment import Assessor, HeldOut, Subset, main_metric


def by_scikit_learn(name, outputs, targets, weights=None):
    if name != "auc":
        score = getattr(metrics, f"{name}_score")
        return score(targets, outputs.argmax(axis=1), sample_weight=weights)
    chances = softmax(outputs.astype(float), axis=1)
    if outputs.shape[1] == 2:
        chances = outputs[:, 1] - outputs[:, 0]
    return metrics.roc_auc_score(targets, chances, multi_class="ovr", sample_weight=weights)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("name", ["accuracy", "balanced_accuracy", "auc"])
def test_a_metric_agrees_with_scikit_learn_on_the_records_and_on_resamples(name, classes):
    random = np.random.default_rng(0)
    targets = random.integers(classes, size=300) * (random.random(300) < 0.5)
    outputs = random.normal(size=(300, classes)) + np.eye(classes)[targets]
    if classes == 2:
        outputs = outputs.round()  # for ties
    metric = Classification(outputs=classes).metrics()[name]
    assert metric.compute(outputs, targets) == pytest.approx(
        by_scikit_learn(name, outputs, targets)
    )
    counts = random.poisson(size=(3, 300)).astype(np.uint8)
    expected = [by_scikit_learn(name, outputs, targets, row.astype(float)) for row in counts]
    assert metric.weighted(outputs, targets, counts) == pytest.approx(expected)


@pytest.mark.parametrize("name", ["balanced_accuracy", "auc"])
def test_one_class_gives_no_value(name):
    metric = Classification(outputs=2).metrics()[name]
    assert math.isnan(metric.compute(np.eye(2)[[0, 1, 0]], np.zeros(3, dtype=int)))


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ([95, 5], "auc"),
        ([20, 80], "auc"),
        ([79, 21], "accuracy"),
        ([90, 5, 5], "auc"),
        ([10] * 10, "accuracy"),
        ([100, 0], "accuracy"),
    ],
)
def test_the_default_is_auc_for_a_rare_outcome(counts, expected):
    targets = np.arange(len(counts)).repeat(counts)
    assert main_metric(Classification(outputs=len(counts)), targets, None) == expected


def test_a_subclass_with_its_own_measure_keeps_it():
    class Recall(Classification):
        metric = "recall"

        def score(self, outputs, targets):
            return float(outputs.argmax(axis=1)[targets == 1].mean())

    targets = np.arange(2).repeat([95, 5])
    assert main_metric(Recall(outputs=2), targets, None) == "recall"
    assert main_metric(Recall(outputs=2), targets, "AUC") == "auc"


def test_a_metric_that_cannot_be_the_main_one_is_refused():
    task = Classification(outputs=2)
    with pytest.raises(InputError, match=r"no main metric 'rmse'.*accuracy"):
        main_metric(task, np.arange(10) % 2, "rmse")
    with pytest.raises(InputError, match="do not vary enough to measure auc"):
        main_metric(task, np.zeros(10, dtype=int), "auc")


@pytest.mark.parametrize("name", ["accuracy", "balanced_accuracy", "auc"])
def test_the_baseline_is_that_of_a_dummy_classifier(name):
    random = np.random.default_rng(0)
    targets = random.choice(3, size=200, p=[0.2, 0.7, 0.1])
    nothing = np.zeros((200, 1))
    prior = dummy.DummyClassifier().fit(nothing, targets).predict_log_proba(nothing)
    assessor = Assessor(Classification(outputs=3), name, HeldOut(targets=targets, sha256=""))
    utility = assessor.joint(random.normal(size=(200, 3))).utility
    assert utility.baseline == pytest.approx(by_scikit_learn(name, prior, targets))


@dataclass(frozen=True)
class Distance(Task):
    """A user's task that defines only what it must."""

    metric = "closeness"

    @classmethod
    def fit(cls, test):
        return cls(outputs=1)

    def targets(self, labels):
        return labels.numbers()

    def loss(self, outputs, targets):
        return (outputs[:, 0] - targets).square()

    def score(self, outputs, targets):
        return -np.mean((outputs[:, 0] - targets) ** 2)


def test_a_users_task_gets_an_interval_and_a_baseline_from_its_score_and_loss():
    random = np.random.default_rng(0)
    targets = random.normal(5, 2, size=400).astype(np.float32)
    outputs = (targets + random.normal(size=400))[:, None]
    test = HeldOut(targets=targets, sha256="")
    utility = Assessor(Distance(outputs=1), "closeness", test).joint(outputs).utility
    assert utility.baseline == pytest.approx(-targets.var(), rel=1e-4)
    error = 1.97 * np.std((outputs[:, 0] - targets) ** 2) / 20
    expected = (utility.value - error, utility.value + error)
    assert utility.interval == pytest.approx(expected, abs=0.2 * error)
    assert utility.beats_baseline and not utility.one_answer


def test_small_and_one_class_subsets_are_not_measurable():
    targets = np.r_[np.zeros(50, dtype=int), np.ones(50, dtype=int)]
    persons = np.r_[np.arange(80), np.full(20, 80)]
    subsets = {
        "fewer than 10 test records": np.r_[46:54],
        "the outcome does not vary enough": np.r_[0:40],
        "fewer than 5 persons with the rarer outcome": np.r_[0:54],
        "fewer than 5 persons": np.r_[0:3, 80:100],
        "an outcome rests on too few persons": np.r_[0:10, 80:100],
        "": np.r_[30:70],
    }
    groups = [Subset(reason, rows, "column") for reason, rows in subsets.items()]
    test = HeldOut(targets=targets, sha256="", persons=persons, groups=groups)
    outputs = np.random.default_rng(0).normal(size=(100, 2))
    *refused, measured = (
        Assessor(Classification(outputs=2), "auc", test).joint(outputs).utility.groups
    )
    assert [(g.reason, g.value, g.interval) for g in refused] == [
        (g.name, None, None) for g in refused
    ]
    assert measured.value == pytest.approx(by_scikit_learn("auc", outputs[30:70], targets[30:70]))
