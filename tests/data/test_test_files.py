"""A site's test records as a file of their own."""

import numpy as np
import pytest

from fedpriv.data import Reserve, partition
from fedpriv.errors import InputError
from fedpriv.scenario.schema import PartitionConfig
from fedpriv.streams import Streams


@pytest.fixture
def file(save):
    def write(name, persons, scale=1):
        draw = np.random.default_rng(list(name.encode()))
        rows = [[n, round(scale * draw.uniform(10, 20), 3), at % 2] for at, n in enumerate(persons)]
        return str(save([["id", "x", "y"], *rows], f"{name}.csv"))

    return write


def test_one_source_is_tested_on_its_test_file_which_sets_the_scale(file, load):
    keys = {"label": "y", "drop": ["id"], "test": file("test", range(20), scale=60)}
    dataset = load(file("train", range(40)), **keys)
    assert dataset.test_rows.tolist() == list(range(40, 60)) and not len(dataset.random_test_rows)
    assert abs(dataset.records.x[40:, 0].mean()) < 0.1
    assert "at 'the test file'" in " ".join(dataset.warnings)


def test_sites_without_a_test_file_are_split_and_only_those_rows_are_non_members(file, load):
    north = {"path": file("north", range(1, 101)), "test": file("later", range(101, 131))}
    clients = {"north": north, "south": file("south", range(201, 401))}
    dataset = load(clients=clients, label="y", person="id")
    assert np.bincount(dataset.owner[dataset.test_rows]).tolist() == [30, 40]
    assert set(range(100, 130)) < set(dataset.test_rows)
    reserve = Reserve(records=40, share_of_each_owner=0.2)
    split = partition(dataset, PartitionConfig(), Streams.from_seed(0), reserve, sites=True)
    assert not set(range(100, 130)) & set(split.spare)
    # North has no test row that could be a non-member, so it holds back training rows.
    assert split.sizes == (80, 160) and np.bincount(dataset.owner[split.spare]).tolist() == [20, 40]


@pytest.mark.parametrize("form", ["{}", "{:05}", "P{}"])
def test_nobody_is_both_trained_and_tested_on(form, file, load):
    """Persons 31 to 40 are in both of north's files, and 21 to 50 are at south too."""
    later = file("later", map(form.format, range(31, 61)))
    clients = {
        "north": {"path": file("north", range(1, 41)), "test": later},
        "south": file("south", [*range(21, 51), *range(101, 111)]),
    }
    dataset = load(clients=clients, label="y", person="id", max_records_per_person=2)
    trained, tested = (
        set(dataset.linked_person[rows]) for rows in (dataset.train_rows, dataset.test_rows)
    )
    assert (len(trained), len(tested)) == (48, 22) and not trained & tested
    assert set(range(40)) < set(dataset.train_rows)
    assert "10 records of the test files were left out" in " ".join(dataset.warnings)


def test_arrays_take_a_test_file_too(tmp_path, load):
    for name, rows in (("a", 30), ("b", 10), ("c", 20)):
        np.savez(
            tmp_path / name, x=np.random.default_rng(rows).random((rows, 2)), y=[0, 1] * (rows // 2)
        )
    a, b, c = (str(tmp_path / f"{name}.npz") for name in "abc")
    assert load(a, test=b).test_rows.tolist() == list(range(30, 40))
    dataset = load(clients={"one": {"path": a, "test": b}, "two": c})
    assert np.bincount(dataset.owner[dataset.test_rows]).tolist() == [10, 4]
    with pytest.raises(InputError, match=r"one\.rename: it does not apply"):
        load(clients={"one": {"path": a, "rename": {"x": "y"}}, "two": c})


def test_a_test_file_needs_records_and_people_of_its_own(file, load):
    train = file("train", range(1, 41))
    with pytest.raises(InputError, match="both training and testing"):
        load(train, test=train, label="y")
    with pytest.raises(InputError, match="of different people"):
        load(train, test=file("test", range(1, 11)), label="y", person="id")
