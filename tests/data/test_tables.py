"""What a table's columns become, and what that may depend on."""

import sys
import tracemalloc

import numpy as np
import pytest

from fedpriv.errors import InputError


def column(dataset, name):
    found = next(each for each in dataset.columns if each.name == name)
    return found, dataset.records.x[:, found.start : found.stop]


def test_columns_become_the_features_that_they_state(load, save, patients):
    rows = patients(200)
    dataset = load(save(rows), label="outcome")
    ages, towns, _, outcomes = zip(*rows[1:], strict=True)
    town, one_hot = column(dataset, "town")
    assert town.categories == ("Köln", "São Paulo", "Zürich", "(missing)", "(other)")
    assert (one_hot.sum(axis=1) == 1).all()
    assert [town.categories[at] for at in one_hot.argmax(axis=1)] == [
        each or "(missing)" for each in towns
    ]
    _, age = column(dataset, "age")
    known = np.array([bool(each) for each in ages])
    np.testing.assert_array_equal(age[~known], [[0, 1]] * (~known).sum())
    assert np.corrcoef(age[known, 0], [float(each) for each in ages if each])[0, 1] > 0.99999
    # The scale comes from the test split, and is rounded to two digits.
    fitted = age[np.intersect1d(np.arange(len(age))[known], dataset.test_rows), 0]
    assert abs(fitted.mean()) < 0.1 and 0.9 < fitted.std() < 1.1
    assert tuple(dataset.class_names[y] for y in dataset.records.y) == outcomes
    readings = dict(dataset.column_readings)
    assert list(readings) == rows[0]
    assert f"{(~known).sum()} missing" in readings["age"]
    assert dataset.warnings == ()


def test_training_records_do_not_shape_each_other_s_features(load, save, patients):
    rows = patients(200)
    before = load(save(rows), label="outcome")
    changed = before.train_rows[::3]
    for row in changed:
        rows[row + 1][:3] = ["1e12", "Atlantis", ""]
    after = load(save(rows), label="outcome")
    assert after.columns == before.columns
    np.testing.assert_array_equal(
        np.delete(after.records.x, changed, axis=0), np.delete(before.records.x, changed, axis=0)
    )
    assert np.abs(after.records.x).max() == 5


def test_every_seed_gets_the_same_features_and_test_split(load, save, patients):
    first, second = (load(save(patients()), label="outcome", seed=seed) for seed in (0, 1))
    np.testing.assert_array_equal(first.records.x, second.records.x)
    np.testing.assert_array_equal(first.test_rows, second.test_rows)


def test_stated_ranges_and_categories_depend_on_no_record(load, save):
    keys = {"ranges": {"Age": [0, 100]}, "categories": {"type": ["Aa", "AA", "NA"], "y": [1, 0]}}
    rows = [["age", "type", "y"], [25, "Aa", 0], [200, "AA", 1], ["", "NA", 0], [50, "b", 1]]
    dataset = load(save(rows), label="y", **keys)
    assert dataset.records.x.tolist() == [
        [-0.5, 0, 1, 0, 0, 0],
        [1, 0, 0, 1, 0, 0],
        [0, 1, 0, 0, 1, 0],
        [0, 0, 0, 0, 0, 1],
    ]
    assert dataset.records.y.tolist() == [1, 0, 1, 0]
    assert len(dataset.warnings) == 2
    with pytest.raises(InputError, match="row 6, column 'y'"):
        load(save([*rows, [1, "AA", 2]]), label="y", **keys)


def test_one_mistyped_test_value_does_not_flatten_a_column(load, save, patients):
    rows = patients(1000)
    rows[load(save(rows), label="outcome").test_rows[0] + 1][2] = "1e12"
    assert column(load(save(rows), label="outcome"), "dose")[1].std() > 0.8


def test_owner_person_and_dropped_columns_are_no_features(load, save, patients):
    header, *records = patients()
    rows = [[*header, "Site", "Patient", "note"]]
    rows += [[*row, f"s{at % 12}", at // 2, "x"] for at, row in enumerate(records)]
    dataset = load(save(rows), label="outcome", owner="site", person="patient", drop=["NOTE"])
    assert [each.name for each in dataset.columns] == ["age", "dose", "town"]
    assert dataset.sha256 == load(save(patients()), label="outcome").sha256
    assert [dataset.owner_names[owner] for owner in dataset.owner] == [row[4] for row in rows[1:]]
    assert len(set(zip(dataset.person, np.arange(60) // 2, strict=True))) == 30


@pytest.mark.parametrize(
    ("name", "value", "is_identifier"),
    [
        ("name", lambda at: f"Person {at}", True),
        ("serial", lambda at: 100 + at, True),
        ("account", lambda at: 5_000_000 + at * 7919, True),
        ("patientId", lambda at: at // 3, True),
        ("ward_id", lambda at: at % 3, False),
        ("paid", lambda at: at**3, False),
        ("weight", lambda at: at + 0.5, False),
    ],
)
def test_identifier_warning(name, value, is_identifier, load, save, patients):
    header, *records = patients()
    rows = [[*header, name], *([*row, value(at)] for at, row in enumerate(records))]
    warnings = load(save(rows), label="outcome").warnings
    assert any(f"{name!r} looks like an identifier" in each for each in warnings) == is_identifier


def test_a_name_in_the_test_split_does_not_become_a_feature(load, save):
    rows = [["name", "y"], *([f"Person {at}", at % 2] for at in range(100))]
    assert load(save(rows), label="y").columns[0].categories == ("(other)",)


def test_duplicates_and_merged_spellings_are_reported(load, save, patients):
    rows = patients()
    rows += [rows[5], [*rows[8][:3], rows[8][3].upper() + "."]]
    warnings = " ".join(load(save(rows), label="outcome").warnings)
    assert "2 of 62 records duplicate" in warnings and "records 4 and 60" in warnings
    assert "were read as one" in warnings


def test_sites_may_each_spell_their_file_their_own_way(load, save, patients, as_csv):
    header, *records = patients()
    second = as_csv([row[::-1] for row in (header, *records[25:])]).translate({44: 59, 46: 44})
    clients = {
        "west": str(save([header, *records[:25]], "west.csv")),
        "east": str(save(second.upper().encode("cp1252"), "east.csv")),
    }
    dataset = load(clients=clients, label="outcome")
    assert dataset.sha256 == load(save(patients()), label="outcome").sha256
    assert dataset.owner_names == ("west", "east")
    assert np.bincount(dataset.owner[dataset.test_rows]).tolist() == [5, 7]
    save([row[1:] for row in patients()], "east.csv")
    with pytest.raises(InputError, match=r"east\.csv has no column 'age'"):
        load(clients=clients, label="outcome")
    assert len(load(clients=clients, label="outcome", drop=["age"]).records) == 85


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, r"data\.label: name the column.*'age', 'town'"),
        ({"label": "outcom"}, r"data\.label: .*Did you mean 'outcome'"),
        ({"label": "dose"}, "row 2, column 'dose'.*a measurement"),
        ({"label": "outcome", "drop": ["twon"]}, r"data\.drop: .*Did you mean 'town'"),
        ({"label": "outcome", "drop": ["outcome"]}, "is the label"),
        ({"label": "outcome", "drop": ["age", "town", "dose"]}, "no column left"),
        ({"label": "outcome", "owner": "town"}, "row 7, column 'town'.*owner missing"),
        ({"label": "outcome", "ranges": {"age": [9, 1]}}, r"data\.ranges\.age"),
        ({"label": "outcome", "ranges": {"town": [0, 1]}}, "row 2, column 'town'"),
        ({"label": "outcome", "encoding": "zip"}, r"data\.encoding"),
        ({"label": "outcome", "image_size": [8, 8]}, r"data\.image_size: it applies only"),
    ],
)
def test_bad_keys(keys, message, load, save, patients):
    with pytest.raises(InputError, match=message):
        load(save(patients()), **keys)


def test_a_file_with_no_header_is_recognised(load, save, patients):
    with pytest.raises(InputError, match=r"row 1, looks like a record.*4 columns in data\.header"):
        load(save(patients()[1:]), label="outcome")


def test_work_and_memory_grow_in_step_with_the_rows(load, save, patients):
    def cost(rows):
        path = save(patients(rows))
        calls = []
        tracemalloc.start()
        load(path, label="outcome")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        sys.setprofile(lambda *_: calls.append(None))
        load(path, label="outcome")
        sys.setprofile(None)
        return np.array([peak, len(calls)])

    cost(50)
    assert (cost(5000) <= 12 * cost(500)).all()
