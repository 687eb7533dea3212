import math

import numpy as np
import pytest
from sklearn.metrics import roc_curve

from fedpriv.report.run.files import AttackFiles
from fedpriv.report.run.roc import epsilon_from_auc, epsilon_from_roc, read_roc


@pytest.fixture
def roc_of(tmp_path, made_up_attack):
    def read(member, score):
        np.savetxt(
            tmp_path / "s.csv", np.c_[member, score], "%g", ",", header="member,score", comments=""
        )
        attack = made_up_attack(
            "m", "record", "leaks", "auc", 0.6, None, 0.5, files={"scores": "s.csv"}
        )
        return read_roc(AttackFiles(attack, tmp_path))

    return read


def test_the_curve_is_scikit_learns_also_with_ties(roc_of):
    member = np.arange(500) % 2
    score = np.random.default_rng(0).normal(member).round(1)
    fpr, tpr, _ = roc_curve(member, score, drop_intermediate=False)
    roc = roc_of(member, score)
    assert np.allclose(roc.fpr, fpr) and np.allclose(roc.tpr, tpr)


def test_the_bound_comes_near_randomised_responses_epsilon_from_below(roc_of):
    member = np.arange(20_000) % 2
    truthful = np.random.default_rng(0).random(20_000) < math.e**2 / (1 + math.e**2)
    assert 1.85 < epsilon_from_roc(roc_of(member, member == truthful), 0.0) <= 2


def test_noise_rarely_gives_a_positive_bound(roc_of):
    random, member = np.random.default_rng(1), np.arange(400) % 2
    bounds = [epsilon_from_roc(roc_of(member, random.random(400)), 0.0) for _ in range(100)]
    assert np.count_nonzero(bounds) <= 5


@pytest.mark.parametrize(("low", "epsilon"), [(math.e / (1 + math.e), 1.0), (0.4, 0.0)])
def test_the_bound_from_an_auc_inverts_randomised_response(made_up_attack, low, epsilon):
    attack = made_up_attack("p", "participant", "leaks", "auc", 0.8, (low, 0.9), 0.5)
    assert epsilon_from_auc(attack, 0.0) == pytest.approx(epsilon)
