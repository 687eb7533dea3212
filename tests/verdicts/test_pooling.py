"""Small victims are pooled into one game, which must not hide a leak about one of them."""

import numpy as np
import pytest

from fedpriv.experiments.limits import check_limits
from fedpriv.scenario.schema import LimitsConfig

ONE_VICTIM = (
    "MembershipGuess(scores=fit if view.setting.victim == 0 else "
    "np.random.default_rng(view.setting.victim).normal(size=len(fit)))"
)


@pytest.fixture
def sites(small, blobs):
    """Forty owners, each with 25 members to test."""
    path = blobs(records=3200, features=60, classes=4, owners=40)

    def scenario(*attacks, **sections):
        keys = {"data": {"path": path}, "partition": {"kind": "by_owner", "records_per_client": 25}}
        listed = [{"observer": "server", "victim": "all"} | attack for attack in attacks]
        return small(model={"name": "logistic"}, attacks=listed, **keys | sections)

    return scenario


def scored(results):
    table = np.genfromtxt(
        results.folder / results.attacks[0].files["scores"], delimiter=",", names=True
    )
    return table["record"], table["member"]


def test_pooled_victims_show_a_leak_that_none_shows_alone(run, sites):
    results = run(sites({"name": "membership"}, rounds=1))
    (found,), (records, member) = results.attacks, scored(results)
    assert (found.verdict, found.victim, found.worst_of) == ("leaks", None, 1)
    assert found.metrics["victims"] == 40 and found.metrics["members"] == member.sum() > 800
    assert len(set(records)) == len(records)
    assert found.interval[1] - found.interval[0] < 0.06


@pytest.mark.statistical
@pytest.mark.parametrize("attack", [{"name": "membership"}, {"name": "attribute", "column": 0}])
def test_pooled_victims_score_chance_on_an_untrained_model(run, sites, attack):
    scenario = sites(attack | {"observer": "public"}, rounds=0)
    found = [run(scenario | {"seed": seed}).attacks[0] for seed in range(5)]
    assert all(each.metrics["victims"] == 40 for each in found)
    assert abs(np.mean([each.score - each.chance for each in found])) < 0.025
    assert attack["name"] == "attribute" or "not_detected" in {each.verdict for each in found}


def test_victims_that_draw_on_one_pool_share_no_non_member(run, sites):
    partition = {"clients": 30, "records_per_client": 30}
    attack = {"name": "membership", "observer": "public"}
    records, member = scored(run(sites(attack, partition=partition, rounds=0)))
    assert len(set(records)) == len(records) and member.sum() > 600


def test_a_leak_about_one_victim_is_not_diluted(run, small, plugin, tmp_path):
    random, path = np.random.default_rng(0), tmp_path / "noise.npz"
    np.savez(path, x=random.normal(size=(8000, 150)), y=random.integers(2, size=8000))
    scenario = small(
        data={"path": str(path)},
        partition={"clients": 100, "records_per_client": 35},
        model={"name": "logistic"},
        strategy={"name": "standalone"},
        training={"learning_rate": 1.0, "batch_size": 35, "steps": 20},
        attacks=[plugin(ONE_VICTIM) | {"victim": "all"}],
        rounds=1,
    )
    (found,) = run(scenario).attacks
    assert (found.verdict, found.victim) == ("leaks", 0) and found.worst_of > 50


def test_a_victim_that_leaks_alone_sets_the_size_and_fails_a_limit(result):
    pooled = result(0.55, metrics={"worst_victim_score": 0.95, "worst_victim_high": 1.0})
    assert (result(0.55).size, pooled.size) == ("slight", "large")
    limits = LimitsConfig(max_score={"m": 0.65})
    assert [check_limits(limits, [], [each])[0].passed for each in (result(0.55), pooled)] == [
        True,
        False,
    ]
