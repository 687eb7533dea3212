"""A guess that singles out a member is a leak, and guesses that know nothing are not."""

from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from fedpriv.judge.reconstruction.singling_out import count_picks, singled_out
from fedpriv.streams import Streams

FROM_THE_DATA = """
import numpy as np
from fedpriv.threat import Attack
from fedpriv.threat.reconstruction import ReconstructionGuess, ReconstructionQuestion

class Library(Attack):
    def question(self):
        return ReconstructionQuestion()

    def guess(self, view, challenge):
        stream, images = view.streams.numpy(), np.load({path!r})["x"]
        chosen = stream.choice(images, stream.choice([1, 2, 5, 30]), replace=False)[:, None] / 255
        return ReconstructionGuess(records=chosen * stream.choice([1, 0.5]))
"""


def case(x=None, strata=None, person=None):
    dataset = SimpleNamespace(
        records=SimpleNamespace(x=x),
        strata=np.asarray(strata),
        person=person,
        is_image=True,
        encoding_group=None,
    )
    return SimpleNamespace(
        dataset=dataset, split=SimpleNamespace(dealing=None), streams=Streams.from_seed(0)
    )


@pytest.fixture
def images(tmp_path):
    generator = np.random.default_rng(0)
    x = generator.integers(1, 256, (600, 8, 8)) * (generator.random((600, 8, 8)) < 0.4)
    np.savez(tmp_path / "images.npz", x=x.astype(np.uint8), y=np.arange(600) % 3)
    return str(tmp_path / "images.npz")


def test_the_p_value_is_that_of_every_way_to_deal_the_records():
    strata, members, picked = [0] * 5 + [1] * 4, np.array([0, 1, 2, 5]), np.array([0, 1, 3, 5, 5])
    picks = count_picks(case(strata=strata), members, np.array([3, 4, 6, 7, 8]), picked)
    deals = [{*a, b} for a in combinations(range(5), 3) for b in range(5, 9)]
    counts = np.array([len(deal & set(picked)) for deal in deals])
    assert (picks.picked, picks.members) == (4, 3)
    assert picks.p_value == pytest.approx(np.mean(counts >= 3))
    assert picks.expected == pytest.approx(counts.mean())


def test_the_interval_is_that_of_the_conditional_odds_ratio():
    picks = count_picks(case(strata=[0] * 90), np.arange(30), np.arange(30, 90), np.r_[22:34])
    odds = stats.contingency.odds_ratio([[8, 4], [22, 56]]).confidence_interval()
    means = [stats.nchypergeom_fisher(90, 30, 12, each).mean() for each in odds]
    assert picks.interval(0.025) == pytest.approx(means, rel=1e-4)


def test_a_person_counts_once():
    data = case(strata=[0] * 40, person=np.arange(40) // 4)
    picks = count_picks(data, np.arange(20), np.arange(20, 40), np.arange(4))
    assert (picks.picked, picks.p_value) == (1, pytest.approx(0.5))


def test_guesses_of_the_victims_commonest_class_are_no_leak():
    generator = np.random.default_rng(0)
    strata = np.repeat([0, 1, 0, 1], [90, 10, 10, 190])
    alarms = []
    for _ in range(200):
        centres = generator.normal(size=(2, 12))
        x = centres[strata] + generator.normal(size=(300, 12)) / 2
        guesses = centres[0] + generator.normal(size=(25, 12)) / 2
        picks = singled_out(case(x, strata), np.r_[:100], np.r_[100:300], guesses)
        alarms.append(picks.p_value < 0.05)
        assert picks.members > 0.5 * picks.picked  # where a third of the records are members
    assert np.mean(alarms) <= 0.05


def test_outlines_of_the_victims_records_are_a_leak(run, images, defence):
    result = run(
        {
            "rounds": 5,
            "data": {"path": images},
            "partition": {"clients": 2, "records_per_client": 120},
            "model": {"name": "mlp", "hidden": [16]},
            "training": {"batch_size": 1, "steps": 1},
            "privacy": {"transform": defence("sign")},
            "attacks": [{"name": "gradient_leakage", "observer": "server"}],
        }
    ).attacks[0]
    assert (result.verdict, result.metrics["records_recovered"]) == ("leaks", 0)
    assert result.chance < result.interval[0] <= result.score <= result.interval[1]
    assert result.score == result.metrics["members_singled_out"] / 120
    assert "single out" in result.summary


@pytest.mark.parametrize("seeds", [12, pytest.param(200, marks=pytest.mark.statistical)])
def test_records_that_the_attack_knew_anyway_are_no_leak(run, code, images, seeds):
    scenario = {
        "rounds": 0,
        "data": {"path": images},
        "partition": {"kind": "dirichlet", "alpha": 1, "clients": 2, "records_per_client": 150},
        "model": {"name": "logistic"},
        "attacks": [
            {"factory": code("Library", FROM_THE_DATA.format(path=images)), "observer": "server"}
        ],
    }
    results = [run(scenario | {"seed": seed}).attacks[0] for seed in range(seeds)]
    assert any(each.metrics["records_recovered"] for each in results)
    leaks = sum(each.verdict == "leaks" for each in results)
    assert leaks <= max(1, 0.05 * seeds)
    assert all((each.verdict == "leaks") == (each.interval[0] > each.chance) for each in results)


def test_persons_who_are_singled_out_are_bounded_as_persons(run, monkeypatch):
    def pick_members(case, members, unseen, guesses):
        return count_picks(case, members, unseen, members)

    monkeypatch.setattr("fedpriv.judge.reconstruction.game.singled_out", pick_members)
    person = np.arange(1600) // 8
    x = np.random.default_rng(0).normal(size=(1600, 6))
    table = pd.DataFrame(x, columns=list("abcdef")).assign(who=person, y=person % 2)
    scenario = {
        "rounds": 1,
        "data": {"path": table, "label": "y", "person": "who"},
        "partition": {"clients": 2, "records_per_client": 80},
        "model": {"name": "logistic"},
        "training": {"batch_size": 80, "steps": 1},
        "privacy": {"dp_sgd": {"noise_multiplier": 8.0}},
        "attacks": [{"name": "gradient_leakage", "observer": "server", "iterations": 2}],
    }
    result = run(scenario).attacks[0]
    # One step shifts a record's Gaussian by 1/8, and that of a person with eight records by 1.
    assert "single out" in result.summary
    assert result.bound >= stats.norm.cdf(stats.norm.ppf(result.chance) + 1)
