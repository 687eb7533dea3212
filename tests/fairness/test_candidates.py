"""Who is compared with whom, checked on the rows themselves."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from untrained.federations import PARTITIONS, draw

from fedpriv.errors import InputError
from fedpriv.experiments.from_scenario import prepare
from fedpriv.judge.membership.candidates import draw_candidates
from fedpriv.judge.participants.owners import draw_owners
from fedpriv.judge.spare_rows import SpareRows
from fedpriv.scenario import load_scenario

LOSS = {"name": "membership", "method": "loss", "observer": "public"}


def cases(scenario, attack=LOSS, victims=(0,)):
    """One case for each victim."""
    attacks = [{**attack, "id": f"a{each}", "victim": each} for each in victims] or [attack]
    prepared = prepare(load_scenario(scenario | {"attacks": attacks}))
    return [each.games[0].case for each in prepared.attacks]


@pytest.fixture
def table(tmp_path):
    """A scenario on 2,000 rows, with so many columns of 300 categories; and the rows."""

    def write(columns, **sections):
        stream = np.random.default_rng(0)
        rows = pd.DataFrame({"age": stream.normal(size=2000), "y": stream.integers(2, size=2000)})
        for number in range(columns):
            rows[f"code{number}"] = [f"c{each}" for each in stream.integers(300, size=2000)]
        rows.to_csv(tmp_path / "t.csv", index=False)
        data = {"path": str(tmp_path / "t.csv"), "label": "y"}
        return {"data": data, "model": {"name": "logistic"}, **sections}, rows

    return write


def test_swapping_a_pair_leaves_the_tables_categories_as_they_are(table):
    scenario, rows = table(1)
    (case,) = cases(scenario)
    members, others = SpareRows(case).matched(0, most=1000, least=50)
    tested = case.dataset.test_rows
    swapped = np.append(np.setdiff1d(tested, others), members[np.isin(others, tested)])
    before, after = (rows.code0[each].value_counts() for each in (tested, swapped))
    assert before[before > 1].to_dict() == after[after > 1].to_dict()
    assert len(members) > 200
    assert sum(case.split.sizes) == 1600


def test_training_rows_are_held_back_only_if_test_rows_cannot_serve(table):
    assert sum(cases(table(0)[0])[0].split.sizes) == 1600
    scenario, _ = table(3)
    (case,) = cases(scenario)
    drawn = draw_candidates(case, most=1000, auxiliary=0)
    assert drawn.member.sum() > 350 and np.isin(drawn.rows, case.dataset.test_rows).mean() < 0.02
    (case,) = cases(scenario, {"name": "property", "observer": "server"}, victims=())
    assert sum(case.split.sizes) == 1600


def test_test_rows_that_set_many_scales_are_never_non_members(tmp_path):
    (case,) = cases(draw(tmp_path, 0, "wide table", "iid", persons=False, records=300))
    drawn, like = draw_candidates(case, most=1000, auxiliary=0), SpareRows(case).like(0)
    assert len(drawn.rows) and len(like)
    assert not np.isin(np.append(drawn.rows, like), case.dataset.test_rows).any()


def test_persons_at_several_sites_are_as_common_among_non_members(tmp_path):
    # Such a person is spare only if no site trains on them, which is rarer than for others.
    stream, person = np.random.default_rng(0), np.repeat(np.arange(2000), 2)
    moves = person % 2 == 0
    owner = np.where(moves, np.arange(4000) % 2, person // 2 % 2)
    x, y = stream.normal(size=(4000, 2)), stream.integers(2, size=4000)
    np.savez(tmp_path / "d.npz", x=x, y=y, owner=owner, person=person)
    scenario = {
        "data": {"path": str(tmp_path / "d.npz"), "person": "person"},
        "partition": {"kind": "by_owner", "records_per_client": [500, 1500]},
        "model": {"name": "logistic"},
    }
    drawn = draw_candidates(cases(scenario)[0], most=1000, auxiliary=0)
    assert 0 < moves[drawn.rows[drawn.member]].sum() == moves[drawn.rows[~drawn.member]].sum()


def test_a_table_with_given_sizes_runs_or_says_what_to_change(table):
    everything = {"clients": 2, "records_per_client": 800}
    cases(table(1, partition=everything)[0])
    cases(table(3, partition=everything | {"records_per_client": 700})[0])
    scenario, rows = table(3, partition=everything)
    with pytest.raises(InputError, match=r"Lower partition\.records_per_client.*data\.categories"):
        cases(scenario)
    scenario["data"]["categories"] = {
        name: sorted(set(rows[name])) for name in rows if name.startswith("code")
    }
    cases(scenario)


@pytest.mark.parametrize("persons", [False, True])
@pytest.mark.parametrize("partition", PARTITIONS)
def test_pooled_victims_share_no_non_member(tmp_path, partition, persons):
    scenario = draw(tmp_path, 1, "arrays", partition, persons=persons, records=6000)
    first, second = cases(scenario, victims=(0, 1))
    unit = first.dataset.unit
    drawn = [
        draw_candidates(case, most=5000, auxiliary=0, least=0, share=(index, 2))
        for index, case in enumerate((first, second))
    ]
    ours, theirs = (set(unit[each.rows[~each.member]]) for each in drawn)
    assert ours and theirs and not ours & theirs
    assert not (ours | theirs) & set(unit[np.concatenate(first.split.rows)])
    for each in drawn:
        labels = first.dataset.strata[each.rows]
        assert sorted(labels[each.member]) == sorted(labels[~each.member])


def test_pooling_all_of_many_skewed_clients_uses_nearly_every_spare_row(small):
    partition = {"kind": "dirichlet", "alpha": 0.05, "clients": 12, "records_per_client": 50}
    every = cases(small(partition=partition), victims=range(12))
    keys = {"most": 50, "auxiliary": 0, "least": 0}
    drawn = [draw_candidates(each, **keys, share=(index, 12)) for index, each in enumerate(every)]
    labels, split = every[0].dataset.strata, every[0].split
    possible = np.minimum(*(np.bincount(labels[r]) for r in (np.hstack(split.rows), split.spare)))
    others = np.concatenate([each.rows[~each.member] for each in drawn])
    assert len(set(others)) == len(others) >= 0.95 * possible.sum()


@pytest.mark.parametrize("persons", [False, True])
@pytest.mark.parametrize("partition", ["dirichlet", "by_label", "sites"])
def test_comparable_rows_have_the_same_traits(tmp_path, partition, persons):
    for seed in range(2):
        scenario = draw(tmp_path, seed, "arrays", partition, persons=persons, records=20_000)
        (case,) = cases(scenario)
        trait = pd.Series(case.dataset.records.x[:, 0])
        members, others = SpareRows(case).comparable(0)
        sides = (trait[rows].groupby(case.dataset.unit[rows]).mean() for rows in (members, others))
        assert stats.mannwhitneyu(*sides).pvalue > 1e-3
        assert len(members) > 0.9 * len(case.split.rows[0])


def test_owners_who_did_not_take_part_show_as_few_persons_as_those_who_did(tmp_path):
    scenario = draw(tmp_path, 0, "arrays", "by_owner", persons=True, records=8000)
    scenario["partition"] = {"kind": "by_owner"}
    scenario["data"].pop("max_records_per_person", None)
    (case,) = cases(scenario, {"name": "participation", "observer": "server"}, victims=())
    owners = draw_owners(case, known_records=200, outsiders=400)
    shown = np.array([len(set(case.dataset.person[rows])) for rows in owners.rows])
    assert stats.ttest_ind(shown[owners.clients >= 0], shown[owners.clients < 0]).pvalue > 0.01


def test_owners_who_did_not_take_part_are_as_large_as_those_who_did(tmp_path):
    stream = np.random.default_rng(0)
    owner = np.repeat(np.arange(400), np.where(np.arange(400) < 100, 60, 15))
    x, y = stream.normal(size=(len(owner), 2)), stream.integers(2, size=len(owner))
    np.savez(tmp_path / "d.npz", x=x, y=y, owner=owner)
    scenario = {
        "data": {"path": str(tmp_path / "d.npz")},
        "partition": {"kind": "by_owner", "records_per_client": [30] * 40 + [5] * 10},
        "model": {"name": "logistic"},
    }
    (case,) = cases(scenario, {"name": "participation", "observer": "server"}, victims=())
    owners = draw_owners(case, known_records=10, outsiders=400)
    large, took_part = owners.owners < 100, owners.clients >= 0
    assert large[took_part].mean() == pytest.approx(large[~took_part].mean(), abs=0.03)
