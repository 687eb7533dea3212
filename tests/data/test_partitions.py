from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from fedpriv.data import Dataset, Reserve, partition
from fedpriv.data.holdout import cut_test_split
from fedpriv.errors import InputError
from fedpriv.records import Records
from fedpriv.scenario.schema import PartitionConfig
from fedpriv.streams import Streams

ROWS = np.arange(1000)
DATA = Dataset(
    records=Records(np.zeros((1000, 1), np.float32), ROWS % 4),
    train_rows=ROWS[ROWS % 5 > 0],
    test_rows=ROWS[ROWS % 5 == 0],
    test_is_random_split=True,
    class_names=("a", "b", "c", "d"),
    sha256="",
    is_image=False,
    owner=ROWS // 100,
    owner_names=tuple(f"site {number}" for number in range(10)),
)
KINDS = [
    {"clients": 3},
    {"kind": "dirichlet", "alpha": 0.3, "clients": 3},
    {"kind": "by_label", "labels": [[0, 1], ["b", "c"], ["d"]]},
    {"kind": "by_owner", "clients": 3},
]
GREEDY = Reserve(records=400, share_of_each_owner=0.5, owners=4)


def deal(dataset=DATA, seed=0, reserve=None, sites=False, **keys):
    config, streams = PartitionConfig(**keys), Streams.from_seed(seed)
    return partition(dataset, config, streams, reserve or Reserve(), sites=sites)


@pytest.mark.parametrize("keys", KINDS)
@pytest.mark.parametrize("sizes", [None, 50, [10, 70, 30]])
def test_each_row_is_held_once_or_spare(keys, sizes):
    split = deal(**keys, records_per_client=sizes, reserve=GREEDY)
    held = np.concatenate(split.rows)
    assert sorted([*held, *split.spare]) == ROWS.tolist()
    assert np.isin(held, DATA.train_rows).all()
    if sizes:
        assert split.sizes == tuple(np.broadcast_to(sizes, 3))
        unreserved = deal(**keys, records_per_client=sizes)
        np.testing.assert_array_equal(held, np.concatenate(unreserved.rows))
    other = deal(**keys, records_per_client=sizes, reserve=GREEDY, seed=1)
    assert set(held) != set(np.concatenate(other.rows))


@pytest.mark.parametrize("keys", KINDS)
def test_every_row_of_a_class_is_as_likely_to_be_a_member(keys):
    trials, counts = 150, np.zeros(1000)
    for seed in range(trials):
        counts[np.concatenate(deal(**keys, seed=seed, reserve=GREEDY).rows)] += 1
    rows = DATA.train_rows[(DATA.train_rows % 4 == 1) & (DATA.train_rows < 100)]
    assert 0 < counts[rows].min() <= counts[rows].max() < trials
    assert stats.chisquare(counts[rows]).pvalue > 1e-3


def test_reserve_counts_the_test_split_and_takes_at_most_half():
    def trained(dataset=DATA, **wanted):
        return sum(deal(dataset, reserve=Reserve(**wanted)).sizes)

    assert [trained(records=count) for count in (0, 200, 300, 10**6)] == [800, 800, 700, 400]
    given_split = replace(DATA, test_is_random_split=False)
    assert trained(given_split, records=200) == 600
    assert len(deal(given_split).spare) == 0


def test_owners():
    split = deal(kind="by_owner")
    assert split.names == DATA.owner_names and split.sizes == (80,) * 10
    split = deal(kind="by_owner", reserve=Reserve(share_of_each_owner=0.3, owners=8))
    assert split.sizes == (70,) * 5
    for owner, name, rows in zip(split.owners, split.names, split.rows, strict=True):
        assert set(DATA.owner[rows]) == {owner} and name == f"site {owner}"
    assert deal(sites=True, reserve=GREEDY).sizes == (50,) * 10


def test_only_owners_with_enough_records_are_chosen():
    uneven = replace(DATA, owner=np.minimum(ROWS // 50, 9))
    assert deal(uneven, kind="by_owner", records_per_client=[5, 300]).owners[1] == 9
    with pytest.raises(InputError, match="1 are missing"):
        deal(uneven, kind="by_owner", clients=2, records_per_client=300)


def test_by_label_shares_a_class_between_its_holders():
    split = deal(**KINDS[2])
    counts = [np.bincount(DATA.records.y[rows], minlength=4).tolist() for rows in split.rows]
    assert counts == [[200, 100, 0, 0], [0, 100, 200, 0], [0, 0, 0, 200]]


def test_numerals_as_class_names_are_not_mistaken_for_positions():
    numerals = replace(DATA, class_names=("1", "2", "3", "4"))
    assert numerals.class_number(4, "key") == 3
    with pytest.raises(InputError, match="key: the data has no class 0"):
        numerals.class_number(0, "key")


@pytest.mark.parametrize("alpha", [0.1, 10])
def test_dirichlet_mixes_have_the_closed_form_variance(alpha):
    rows = np.arange(200_000)
    large = replace(DATA, records=Records(rows[:, None], rows % 4), train_rows=rows)
    split = deal(large, kind="dirichlet", alpha=alpha, clients=1000, records_per_client=50)
    counts = np.array([np.bincount(each % 4, minlength=4) for each in split.rows])
    expected = 50 * 0.25 * 0.75 * (50 + 4 * alpha) / (1 + 4 * alpha)
    assert counts.var() == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("sizes", [None, 2])
def test_an_extreme_dirichlet_leaves_no_client_empty(sizes):
    split = deal(kind="dirichlet", alpha=1e-300, clients=400, records_per_client=sizes)
    assert min(split.sizes) >= 1 and sum(split.sizes) == 800


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"clients": 3, "records_per_client": 300}, "100 are missing"),
        ({"clients": 10**30}, "are missing"),
        ({"kind": "by_label", "labels": [[0], [1]], "records_per_client": 230}, "30 are missing"),
        ({"kind": "by_label", "labels": [[0], ["e"]]}, r"labels\.1: the data has no class 'e'"),
        ({"kind": "by_label", "labels": [[0], []]}, r"labels\.1: the list is empty"),
        ({"clients": 3, "records_per_client": [5, 5]}, "number of clients differs"),
        ({"records_per_client": []}, "the list is empty"),
        ({"kind": "by_owner", "clients": 12}, "2 are missing"),
        ({"kind": "by_owner", "records_per_client": 85}, "'site 0'.* 5 are missing"),
        ({"kind": "by_owner", "records_per_client": 10**400}, "are missing"),
        ({"kind": "by_owner", "clients": 2, "records_per_client": 10**400}, "are missing"),
        ({"kind": "dirichlet", "alpha": 1, "sites": True}, "cannot apply"),
        ({"clients": 3, "sites": True}, "names 10"),
    ],
)
def test_impossible_partitions(keys, message):
    with pytest.raises(InputError, match=message):
        deal(**keys)


def test_the_test_split_is_stratified_and_gives_a_lone_record_its_chance():
    strata = np.repeat([0, 1, 2], [60, 39, 1])
    masks = np.array(
        [cut_test_split(strata, None, 0.2, np.random.default_rng(seed)) for seed in range(500)]
    )
    assert (masks.sum(axis=1) == 20).all() and (masks[:, :60].sum(axis=1) == 12).all()
    assert np.abs(masks.mean(axis=0) - 0.2).max() < 5 * np.sqrt(0.2 * 0.8 / 500)
