"""Labels that are conditions, numbers, several columns, or a time with an event."""

import numpy as np
import pandas as pd
import pytest

from fedpriv.errors import InputError

ROWS = 60
SURVIVAL = {"task": "survival", "label": "days", "event": "dead"}
MULTILABEL = {"task": "multilabel", "label": ["dead", "cough"]}
REGRESSION = {"task": "regression", "label": "days"}


def table():
    draw = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "x": draw.normal(size=ROWS).round(2),
            "days": draw.integers(1, 12000, ROWS) / 4,
            "dead": draw.integers(2, size=ROWS),
            "cough": draw.integers(2, size=ROWS),
            "num": draw.integers(5, size=ROWS),
            "back": draw.choice(["<30", ">30", "NO"], ROWS),
            "fbs > 120": draw.integers(2, size=ROWS),
        }
    )


@pytest.fixture
def read(tmp_path, load):
    def read_(keys, **changes):
        frame = table()
        frame = frame.assign(**{name: frame[name].map(how) for name, how in changes.items()})
        frame.to_csv(tmp_path / "t.csv", index=False)
        return load(tmp_path / "t.csv", **keys)

    return read_


@pytest.mark.parametrize(
    ("label", "column", "holds"),
    [
        ("num > 0", "num", lambda n: n > 0),
        ("Num>=2", "num", lambda n: n >= 2),
        ("days ≤ 365.25", "days", lambda days: days <= 365.25),
        ("num != 3.0", "num", lambda n: n != 3),
        ("num not in (0, 4)", "num", lambda n: n not in (0, 4)),
        ("back == <30", "back", lambda text: text == "<30"),
        ("back = 'no'", "back", lambda text: text == "NO"),
        ('back in [<30, ">30"]', "back", lambda text: text != "NO"),
        ("fbs > 120", "fbs > 120", bool),
        ("fbs > 120 == 0", "fbs > 120", lambda n: n == 0),
    ],
)
def test_a_condition_gives_the_label_and_its_column_is_no_feature(label, column, holds, read):
    dataset = read({"label": label})
    assert dataset.records.y.tolist() == table()[column].map(holds).tolist()
    assert column not in [each.name for each in dataset.columns] and len(dataset.columns) == 6


def test_a_rare_slip_for_a_conditions_value_draws_a_warning(read):
    keys, cells = {"label": "dead == dead"}, iter(["dead?", *["dead", "not dead"] * ROWS])
    assert "has 'dead?'" in read(keys, dead=lambda _: next(cells)).warnings[0]
    assert not read(keys, dead=lambda _: next(cells)).warnings


def german(days):
    return f"{days:,.2f}".translate(str.maketrans(",.", ".,"))


@pytest.mark.parametrize(
    ("keys", "changes"),
    [
        (REGRESSION, {"days": german}),
        (REGRESSION, {"days": "{:,.2f}".format}),
        (REGRESSION, {"days": "{}%".format}),
        (SURVIVAL, {"days": "{} d".format, "dead": {0: "No", 1: "YES"}}),
        (SURVIVAL, {"dead": {0: "censored", 1: "event"}}),
        (SURVIVAL, {"dead": bool}),
        (MULTILABEL, {"dead": float, "cough": {0: "n", 1: "y"}}),
    ],
)
def test_other_spellings_give_the_same_targets(keys, changes, read):
    clean, spelled = read(keys), read(keys, **changes)
    assert spelled.sha256 == clean.sha256 and np.array_equal(spelled.records.y, clean.records.y)
    assert not spelled.warnings and not spelled.class_names


def test_the_targets_are_the_columns(read):
    frame, regression = table(), read(REGRESSION)
    days = regression.records.y * regression.task.spread + regression.task.centre
    assert days.ravel() == pytest.approx(frame.days, abs=1e-3)
    both = read(MULTILABEL | {"label": ["cough", "num > 2"]}).records.y
    assert np.array_equal(both, np.column_stack([frame.cough, frame.num > 2]))
    coded = read(SURVIVAL | {"event": "dead == 2"}, dead=lambda n: n + 1)
    assert np.array_equal(coded.records.y, read(SURVIVAL).records.y)


def test_the_digest_tells_labels_of_the_same_order_apart(read):
    assert read(REGRESSION).sha256 != read(REGRESSION, days=lambda days: 2 * days).sha256


@pytest.mark.parametrize(
    ("keys", "gap"), [(REGRESSION, ""), (SURVIVAL, "-"), ({"label": "days > 900"}, "-999")]
)
def test_a_gap_in_the_label_is_an_error_or_leaves_out_its_row(keys, gap, read):
    keys, gaps = keys | {"missing": [-999]}, {"days": lambda days: gap if days < 300 else days}
    with pytest.raises(InputError, match=r"column 'days'.*leaves the label missing"):
        read(keys, **gaps)
    kept = read(keys | {"drop_unlabelled": True}, **gaps)
    assert len(kept.records) == (table().days >= 300).sum() < ROWS


@pytest.mark.parametrize(
    ("keys", "changes", "message"),
    [
        ({"label": "nmu > 0"}, {}, "no column 'nmu'. Did you mean 'num'"),
        ({"label": "num > 9"}, {}, "holds for no record"),
        ({"label": "num > 0 and x > 1"}, {}, "does not end in a number"),
        ({"label": "num > __import__('os')"}, {}, "does not end in a number"),
        ({"label": "back in [<30, >3]"}, {}, "Did you mean '>30'"),
        ({"label": "back > 0"}, {}, "row 2, column 'back'.*is not a number"),
        ({"label": "days"}, {}, "Set data.task to regression"),
        (REGRESSION | {"label": "back"}, {}, "is not a number, which task: regression needs"),
        (REGRESSION | {"label": "num > 0"}, {}, "needs a number"),
        (SURVIVAL | {"event": None}, {}, "^data.event: survival needs"),
        (SURVIVAL | {"event": "daed"}, {}, "^data.event: .*Did you mean 'dead'"),
        (SURVIVAL, {"dead": lambda n: n + 1}, "`dead == 2`"),
        (SURVIVAL, {"days": lambda days: days - 300}, "is a negative time"),
        (SURVIVAL | {"drop": ["dead"]}, {}, "is the label"),
        (MULTILABEL | {"label": "dead"}, {}, "a list of two or more"),
        (MULTILABEL | {"label": ["dead", "Dead"]}, {}, "in the label twice"),
        (MULTILABEL | {"label": ["dead", "num"]}, {}, "neither yes nor no"),
    ],
)
def test_a_label_that_cannot_be_read_is_an_error_with_a_remedy(keys, changes, message, read):
    with pytest.raises(InputError, match=message):
        read(keys, **changes)


@pytest.mark.parametrize(
    ("keys", "copy", "warns"),
    [
        (REGRESSION, lambda frame: -np.log(frame.days), True),
        (REGRESSION, lambda frame: frame.days + 400 * frame.x, False),
        (SURVIVAL, lambda frame: (frame.days / 30).round(), True),
        (MULTILABEL, lambda frame: frame.cough.map({0: "quiet", 1: "loud"}), True),
    ],
)
def test_a_copy_of_an_outcome_draws_a_warning(keys, copy, warns, tmp_path, load):
    table().assign(copy=copy).to_csv(tmp_path / "t.csv", index=False)
    warnings = load(tmp_path / "t.csv", **keys).warnings
    assert ["'copy' alone gives the label" in each for each in warnings] == [True] * warns


FACTORY = """
import pandas as pd, torch
def load():
    frame = pd.read_csv({path!r})
    labels = frame[{columns}].to_numpy().tolist()
    return [(torch.tensor([x]), tuple(map(torch.tensor, y))) for x, y in zip(frame.x, labels)], None
"""


@pytest.mark.parametrize(
    ("keys", "columns"),
    [(REGRESSION, ["days"]), (SURVIVAL, ["days", "dead"]), (MULTILABEL, ["dead", "cough"])],
)
def test_arrays_and_factories_give_the_tables_targets(keys, columns, read, tmp_path, load):
    frame, expected = table(), read(keys)
    np.savez(tmp_path / "a", y=frame[columns].to_numpy(), **frame[["x", "days", "dead", "cough"]])
    code = FACTORY.format(path=str(tmp_path / "t.csv"), columns=columns)
    (tmp_path / "f.py").write_text(code)
    for dataset in (
        load(tmp_path / "a.npz", task=keys["task"], seed=1),
        load(tmp_path / "a.npz", **keys, seed=2),
        load(factory=f"{tmp_path}/f.py:load", task=keys["task"]),
    ):
        assert np.array_equal(dataset.records.y, expected.records.y)


@pytest.mark.parametrize(
    ("task", "y", "message"),
    [
        ("classification", np.arange(8) / 3, "set data.task to regression"),
        ("regression", np.full(8, np.nan), "Give finite numbers"),
        ("survival", np.arange(8), "a time and an event"),
        ("survival", np.column_stack([np.ones(8), np.arange(8)]), "2.0 in record 2"),
    ],
)
def test_an_array_of_the_wrong_labels_is_an_error(task, y, message, tmp_path, load):
    np.savez(tmp_path / "a", x=np.eye(8), y=y)
    with pytest.raises(InputError, match=message):
        load(tmp_path / "a.npz", task=task)
