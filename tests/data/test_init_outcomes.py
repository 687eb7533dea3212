"""Which outcome and task `init` sees in a table."""

import numpy as np
import pandas as pd
import pytest
from lifelines import datasets
from sklearn.datasets import load_diabetes, load_digits, load_wine

from fedpriv.experiments.starter.proposals import applied
from fedpriv.experiments.starter.tables import propose_for_tables

DRAW = np.random.default_rng(0)


@pytest.fixture
def proposed(tmp_path):
    def proposed_(frame, **keys):
        frame.to_csv(tmp_path / "t.csv", index=False)
        keys["path"] = str(tmp_path / "t.csv")
        return applied(keys, propose_for_tables(keys))

    return proposed_


@pytest.mark.parametrize(
    ("name", "values", "task"),
    [
        ("score", DRAW.normal(size=1000), "regression"),
        ("price", DRAW.choice(800_000, 1000, replace=False) + 150_000, "regression"),
        ("days", DRAW.poisson(7, 1000), "regression"),
        ("grade", DRAW.integers(1, 6, 1000), None),
        ("stars", DRAW.integers(2, 11, 1000) / 2, None),
        ("label", DRAW.integers(0, 40, 1000), None),
        ("drg_code", DRAW.choice(900, 30)[DRAW.integers(0, 30, 1000)], None),
        ("serial", DRAW.permutation(1000), None),
    ],
)
def test_a_quantity_is_told_from_grades_codes_and_identifiers(name, values, task, proposed):
    frame = pd.DataFrame({"x": np.arange(1000) % 17 / 2, name: values})
    assert proposed(frame, label=name).get("task") == task


@pytest.mark.parametrize(
    ("load", "task"), [(load_diabetes, "regression"), (load_digits, None), (load_wine, None)]
)
def test_scikit_learns_tables(load, task, proposed):
    keys = proposed(load(as_frame=True).frame)
    assert (keys["label"], keys.get("task")) == ("target", task)


def test_a_continuous_last_column_is_preferred_to_a_persons_traits(proposed):
    frame = load_diabetes(as_frame=True).frame.rename(columns={"target": "progression"})
    assert proposed(frame)["label"] == "progression"


def test_the_users_task_is_kept(proposed):
    frame = load_diabetes(as_frame=True).frame
    assert proposed(frame, task="classification")["task"] == "classification"


@pytest.mark.parametrize(
    ("load", "time", "event"),
    [
        (datasets.load_rossi, "week", "arrest"),
        (datasets.load_gbsg2, "time", "cens"),
        (datasets.load_lung, "time", "status"),
        (datasets.load_waltons, "T", "E"),
        (datasets.load_dd, "duration", "observed"),
    ],
)
def test_lifelines_tables_are_survival(load, time, event, proposed):
    keys = proposed(load())
    assert (keys["task"], keys["label"], keys["event"]) == ("survival", time, event)


@pytest.mark.parametrize(
    ("name", "codes", "event"),
    [
        ("censored", {0: 1, 1: 0}, "censored == 0"),
        ("status", {0: 1, 1: 2}, "status == 2"),
        ("vital_status", {0: "Alive", 1: "Dead"}, "vital_status == Dead"),
    ],
)
def test_the_value_that_marks_an_event(name, codes, event, proposed):
    frame = datasets.load_gbsg2()
    frame[name] = frame.pop("cens").map(codes)
    assert proposed(frame)["event"] == event


def test_a_second_end_point_is_dropped(proposed):
    keys = proposed(datasets.load_lymph_node())
    assert (keys["label"], keys["event"]) == ("survtime", "censdead")
    assert {"rectime", "censrec", "deathdate", "recdate"} <= set(keys["drop"])


def test_a_time_beside_a_class_is_not_survival(proposed):
    frame = datasets.load_gbsg2()
    assert "task" not in proposed(frame, label="cens")
    assert "task" not in proposed(frame.rename(columns={"cens": "label"}))
    assert "task" not in proposed(frame.rename(columns={"cens": "marital_status"}))


def test_numeric_codes_are_categories_and_a_repeated_id_is_the_person(proposed):
    frame = load_diabetes(as_frame=True).frame
    frame = frame.assign(id=frame.index // 3, visit_id=frame.index, ward_id=frame.index % 21)
    keys = proposed(frame)
    assert (keys["person"], keys["drop"], keys["categorical"]) == ("id", ["visit_id"], ["ward_id"])


def test_a_person_needs_a_number_only_in_the_rows_that_are_kept(proposed):
    frame = load_wine(as_frame=True).frame
    frame["patient"] = ["", *(f"P{at // 2}" for at in frame.index[1:])]
    assert "person" not in proposed(frame)
    assert proposed(frame.assign(target=frame.target.where(frame.index > 0)))["person"] == "patient"
