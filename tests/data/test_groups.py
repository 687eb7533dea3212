"""The groups that utility is broken down by."""

import numpy as np
import pandas as pd
import pytest

from fedpriv.data import load_dataset
from fedpriv.errors import InputError
from fedpriv.scenario.schema import DataConfig
from fedpriv.streams import Streams

ROWS = 200


def table():
    draw = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "id": np.arange(ROWS) + 1,
            "age": draw.integers(20, 90, ROWS),
            "dose": draw.uniform(0, 1, ROWS).round(3),
            "visits": draw.integers(1, 40, ROWS) * (draw.random(ROWS) < 0.2),
            "race": draw.choice(["a", "b", ""], ROWS),
            "y": draw.integers(2, size=ROWS),
        }
    )


@pytest.fixture
def grouped(tmp_path):
    def load(*groups, frame=None):
        (table() if frame is None else frame).to_csv(tmp_path / "t.csv", index=False)
        config = DataConfig(path=str(tmp_path / "t.csv"), label="y", person="id", drop=["race"])
        return load_dataset(config, Streams.from_seed(0), groups)

    return load


def names(group):
    return np.array(group.names)[group.codes].tolist()


def test_a_dropped_column_and_a_condition_are_groups(grouped):
    dataset, frame = grouped("Race", "age >= 65", "race == a"), table()
    assert names(dataset.groups["Race"]) == frame.race.replace("", "(missing)").tolist()
    assert names(dataset.groups["age >= 65"]) == np.where(frame.age >= 65, "yes", "no").tolist()
    is_a = frame.race.map({"a": "yes", "b": "no", "": "(missing)"})
    assert names(dataset.groups["race == a"]) == is_a.tolist()
    assert dataset.sha256 == grouped().sha256


@pytest.mark.parametrize(("column", "bands"), [("age", 4), ("dose", 4), ("visits", 3)])
def test_each_number_is_in_the_band_that_names_it(column, bands, grouped):
    group = grouped(column).groups[column]
    assert len(group.names) == bands
    for value, name in zip(table()[column], names(group), strict=True):
        match name.split():
            case ["under", high]:
                assert value < float(high)
            case [low, "and", "over"]:
                assert value >= float(low)
            case [low, "to", "under", high]:
                assert float(low) <= value < float(high)
            case words:
                assert float(words[0]) <= value <= float(words[-1])


def test_no_training_record_shapes_a_groups_name(grouped):
    before, frame = grouped("age", "race"), table()
    frame.loc[before.train_rows, "age"] = 500
    frame.loc[before.train_rows[0], "race"] = "secret"
    after = grouped("age", "race", frame=frame)
    assert after.groups["age"].names == before.groups["age"].names
    assert after.groups["race"].names == ("a", "b", "(other)", "(missing)")


def test_an_array_is_a_group(tmp_path):
    np.savez(tmp_path / "a", x=np.eye(40), y=[0, 1] * 20, sex=["f", "f", "m", "m"] * 10)
    dataset = load_dataset(DataConfig(path=str(tmp_path / "a.npz")), Streams.from_seed(0), ["sex"])
    assert names(dataset.groups["sex"]) == ["f", "f", "m", "m"] * 10


@pytest.mark.parametrize(
    ("group", "message"),
    [("agee", "Did you mean 'age'"), ("id", "name each person"), ("race > 1", "needs numbers")],
)
def test_a_column_that_cannot_be_a_group_is_an_error(group, message, grouped):
    with pytest.raises(InputError, match=f"^evaluation.groups: .*{message}"):
        grouped(group)
