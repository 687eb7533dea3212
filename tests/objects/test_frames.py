"""A DataFrame gives the same records as the same table in a file."""

import numpy as np
import pandas as pd
import pytest

from fedpriv import InputError, load_scenario
from fedpriv.data import load_dataset
from fedpriv.streams import Streams


def patients(count=120, seed=0):
    generator = np.random.default_rng(seed)
    age = generator.integers(20, 90, count)
    return pd.DataFrame(
        {
            "age": age,
            "weight": np.where(age % 7, generator.normal(70, 9, count).round(1), np.nan),
            "visits": pd.array([None if each % 5 == 0 else each % 4 for each in age], "Int64"),
            "ward": pd.Categorical(generator.choice(["east", "wést", None], count)),
            "smoker": generator.random(count) < 0.3,
            "admitted": pd.Timestamp("2024-01-01") + pd.to_timedelta(age, "D"),
            "band": pd.cut(age, [0, 40, 60, 100]),
            "dose": [[1, "low", "high", None][each % 4] for each in age],
            7: generator.integers(0, 3, count),
            "ill": generator.choice(["yes", "no"], count),
        }
    )


def load(overrides=(), **data):
    scenario = {"data": {"label": "ill", **data}, "model": {"name": "mlp"}}
    return load_dataset(load_scenario(scenario, overrides).data, Streams.from_seed(0))


def saved(frame, path, index=False):
    frame.to_csv(path, index=index)
    return str(path)


def assert_same(ours, theirs):
    assert (ours.sha256, ours.owner_names) == (theirs.sha256, theirs.owner_names)
    assert np.array_equal(ours.records.x, theirs.records.x)
    assert np.array_equal(ours.records.y, theirs.records.y)
    assert np.array_equal(ours.test_rows, theirs.test_rows)


def test_a_frame_equals_its_file_and_is_left_alone(tmp_path):
    frame = patients().query("age > 25").sample(frac=1, random_state=0)
    before, path = frame.copy(), saved(frame, tmp_path / "all.csv")
    assert_same(load(frame=frame), load(path=path))
    assert_same(load({"data": frame}, path="other.csv"), load(path=path))
    pd.testing.assert_frame_equal(frame, before)


def test_a_named_index_is_a_column(tmp_path):
    frame = patients().set_index(pd.Index(np.arange(120) // 3, name="patient"))
    ours = load(frame=frame, person="patient")
    assert_same(ours, load(path=saved(frame, tmp_path / "a.csv", index=True), person="patient"))
    assert len(set(ours.person)) == 40


def test_sites_and_test_records_may_be_frames_beside_files(tmp_path):
    frames = [patients(seed=seed) for seed in range(4)]
    frames[1] = frames[1].rename(columns={"age": "years"})
    files = [saved(each, tmp_path / f"{at}.csv") for at, each in enumerate(frames)]
    expected = load(
        clients={
            "a": files[0],
            "b": {"path": files[1], "rename": {"years": "age"}},
            "c": {"path": files[2], "test": files[3]},
        }
    )
    sites = {
        "a": frames[0],
        "b": {"frame": frames[1], "rename": {"years": "age"}},
        "c": {"path": files[2], "test": frames[3]},
    }
    assert_same(load(clients=sites), expected)
    edits = {"data.clients.a.frame": frames[0], "data.clients.a.missing": ["none"]}
    assert_same(load(edits, clients=sites | {"a": files[3]}), expected)
    assert_same(load(frame=frames[0], test=frames[3]), load(path=files[0], test=files[3]))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"frame": patients().query("age < 0")}, "DataFrame in data.frame is empty"),
        ({"frame": patients().drop(columns="ill")}, "The header of the DataFrame in data.frame"),
        ({"frame": patients().rename(columns={"ward": "age"})}, "two columns named 'age'"),
        ({"frame": patients(), "test": patients()}, "both training and testing"),
        ({"frame": patients(), "path": "a.csv"}, "path and frame exclude each other"),
        ({"frame": patients().age}, "data.frame: .* is the wrong kind of value"),
        ({"factory": patients()}, "Give a DataFrame as data.frame"),
    ],
)
def test_a_wrong_frame_is_explained(data, message):
    with pytest.raises(InputError, match=message):
        load(**data)
