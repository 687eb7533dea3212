"""`data.person`: a person's records stay together."""

import numpy as np
import pytest

from fedpriv.data import Reserve, partition
from fedpriv.scenario.schema import PartitionConfig
from fedpriv.streams import Streams


@pytest.fixture
def visits(save):
    """120 patients of 1 to 6 visits. Every tenth goes to all of the sites."""
    draw = np.random.default_rng(0)
    rows = [
        [f"P{person}", (person + visit * (person % 10 == 5)) % 3, draw.random(), draw.integers(2)]
        for person in range(120)
        for visit in range(person % 6 + 1)
    ]
    return save([["patient", "site", "value", "y"], *(rows[at] for at in draw.permutation(420))])


@pytest.mark.parametrize("sizes", [None, 40])
@pytest.mark.parametrize(
    "keys",
    [
        {"clients": 3},
        {"kind": "dirichlet", "alpha": 0.5, "clients": 3},
        {"kind": "by_label", "labels": [[0], [1]]},
        {"kind": "by_owner"},
    ],
)
def test_no_person_is_both_member_and_non_member(keys, sizes, load, visits):
    dataset = load(visits, label="y", person="patient", owner="site")
    config = PartitionConfig(**keys, records_per_client=sizes)
    reserve = Reserve(records=150, share_of_each_owner=0.4)
    split = partition(dataset, config, Streams.from_seed(1), reserve)
    held = [set(dataset.person[rows]) for rows in split.rows]
    members = set.union(*held)
    assert set(dataset.person[split.spare]) == set(range(120)) - members
    assert len(split.spare) > len(dataset.test_rows)
    assert not set(dataset.person[dataset.test_rows]) & set(dataset.person[dataset.train_rows])
    assert sizes is None or set(split.sizes) == {sizes}
    if "clients" in keys:
        assert sum(map(len, held)) == len(members)


def test_the_cap_keeps_that_many_records_of_each_person(load, visits):
    dataset = load(visits, label="y", person="patient", max_records_per_person=2)
    used = np.bincount(dataset.person[np.append(dataset.train_rows, dataset.test_rows)])
    np.testing.assert_array_equal(used, np.minimum(np.bincount(dataset.person), 2))
    assert any("200 records were left out" in warning for warning in dataset.warnings)
    assert dataset.sha256 == load(visits, label="y", person="patient").sha256


def test_people_at_several_sites_are_reported(load, visits, save):
    warnings = load(visits, label="y", person="patient", owner="site").warnings
    assert any("12 people appear at several owners (up to 3)" in each for each in warnings)

    def site(name, people):
        rows = [[person, f"{at}.{len(name)}", at % 2] for at, person in enumerate(people)]
        return str(save([["patient", "value", "y"], *rows], f"{name}.csv"))

    clients = {"a": site("a", range(20)), "bb": site("bb", map(float, range(17, 40)))}
    warnings = load(clients=clients, label="y", person="patient").warnings
    assert any("3 people appear at several sites" in each for each in warnings)
