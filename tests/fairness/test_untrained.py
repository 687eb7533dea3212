"""Whole runs on random data and partitions: with nothing learnt, scores centre on chance."""

import itertools

import numpy as np
import pytest
from scipy import stats
from untrained.federations import DATA, PARTITIONS
from untrained.trials import play


def assert_at_chance(trials):
    """Scores in standard errors should be no wider, and no further off, than standard normals."""
    scored = [each for each in trials if each.deviation is not None]
    assert len(scored) > 0.5 * len(trials)
    assert max(abs(each.deviation) for each in scored) < stats.norm.isf(1e-3 / len(scored))
    # One federation's attacks share their candidates, so only like attacks are independent.
    for attack in {each.attack for each in scored}:
        own = np.array([each.deviation for each in scored if each.attack == attack])
        assert abs(own.sum()) < 3.5 * np.sqrt(len(own)), attack
        assert own @ own < stats.chi2.isf(1e-3, len(own)), attack


def test_scores_centre_on_chance_for_random_data_and_partitions():
    stream, trials = np.random.default_rng(0), []
    for seed, partition in enumerate(PARTITIONS * 2):
        data, persons = DATA[seed % len(DATA)], bool(stream.integers(2))
        trials += play(seed, data, partition, persons=persons, only="membership|attribute|partic")
    assert_at_chance(trials)


@pytest.mark.parametrize(
    ("data", "partition", "persons", "attack", "records"),
    [
        ("rare values", "iid", False, "membership-oddness", 3000),
        ("rare values", "sites", True, "membership-oddness", 5000),
        ("arrays", "by_label", True, "membership-trait", 20_000),
        ("arrays", "dirichlet", True, "membership-trait", 20_000),
    ],
)
def test_the_features_alone_do_not_give_members_away(data, partition, persons, attack, records):
    keys = {"persons": persons, "only": attack, "records": records}
    assert_at_chance([each for seed in range(4) for each in play(seed, data, partition, **keys)])


@pytest.mark.statistical
def test_every_kind_of_data_and_partition_keeps_false_alarms_within_their_level():
    kinds = itertools.product(DATA, PARTITIONS, (False, True))
    trials = [
        trial
        for seed, (data, partition, persons) in enumerate(kinds, start=100)
        for trial in play(seed, data, partition, persons=persons)
    ]
    assert_at_chance(trials)
    verdicts = [each.verdict for each in trials if each.verdict != "refused"]
    assert verdicts.count("leaks") <= 0.05 * len(verdicts)
