import numpy as np
import pytest

from fedpriv.errors import InputError

IMPUTER = """
import numpy as np
from fedpriv.threat import Attack
from fedpriv.threat.attribute import AttributeGuess, AttributeQuestion

class Imputer(Attack):
    def question(self):
        return AttributeQuestion(column=0)

    def guess(self, view, challenge):
        assert not challenge.candidates.x[:, 0].any()
        return AttributeGuess(answers=({}).astype(int))
"""


def attribute(column, **keys):
    return {"name": "attribute", "column": column, **keys}


def test_both_methods_gain_on_memorised_records(run, memorised, table_of):
    scenario = {
        "partition": {"clients": 1, "records_per_client": 400},
        "attacks": [attribute(3, observer="public"), attribute(3, observer="server", bins=3)],
    }
    results = run(memorised | scenario)
    assert [attack.method for attack in results.attacks] == ["loss", "trajectory"]
    assert [attack.verdict for attack in results.attacks] == ["leaks", "leaks"]
    saved = table_of(results, "guesses", 1)
    right = (saved.guess == saved.truth).groupby(saved.member).mean()
    assert results.attacks[1].score == pytest.approx(right[1] - right[0])
    # The column is independent of all else, and its three ranges are equally common.
    assert right[0] == pytest.approx(1 / 3, abs=0.08)


def test_a_category_is_inferred_by_the_columns_name(run, patients):
    scenario = patients | {
        "data": patients["data"] | {"person": None, "drop": ["patient"]},
        "attacks": [attribute("Blood group", observer="server")],
    }
    [attack] = run(scenario).attacks
    assert attack.verdict == "leaks" and "blood" in attack.summary


def test_people_count_once(run, patients, table_of):
    results = run(patients | {"attacks": [attribute("blood_group")]})
    saved = table_of(results, "guesses")
    right = (saved.guess == saved.truth).groupby([saved.member, saved.unit]).mean()
    assert len(right) < len(saved)
    assert results.attacks[0].score == pytest.approx(right[1].mean() - right[0].mean())


@pytest.mark.parametrize(
    ("answers", "verdict", "accuracy"),
    [
        ("challenge.candidates.x[:, 1] > 0", "not_detected", 1.0),
        ("np.zeros(len(challenge.candidates))", "inconclusive", 0.5),
    ],
)
def test_imputation_is_no_leak_and_a_constant_guess_shows_nothing(
    run, tmp_path, answers, verdict, accuracy
):
    stream = np.random.default_rng(0)
    twins = np.repeat(stream.choice([-1.0, 1.0], size=(8000, 1)), 2, axis=1)
    np.savez(tmp_path / "twins.npz", x=twins, y=stream.integers(2, size=8000))
    (tmp_path / "imputer.py").write_text(IMPUTER.format(answers))
    scenario = {
        "rounds": 1,
        "data": {"path": str(tmp_path / "twins.npz")},
        "model": {"name": "logistic"},
        "attacks": [{"factory": f"{tmp_path / 'imputer.py'}:Imputer"}],
    }
    [attack] = run(scenario).attacks
    assert attack.verdict == verdict
    assert attack.metrics["member_accuracy"] == pytest.approx(accuracy, abs=0.05)


@pytest.mark.parametrize(
    ("column", "message"),
    [("blod_group", "Did you mean 'blood.group'"), ("outcome", "not among"), (999, "no feature")],
)
def test_a_wrong_column_is_refused(run, patients, column, message):
    with pytest.raises(InputError, match=f"attacks.0.column: .*{message}"):
        run(patients | {"attacks": [attribute(column)]})


@pytest.mark.parametrize(("column", "message"), [(0, "one value"), ("age", "no named columns")])
def test_a_blank_pixel_or_a_name_is_refused_for_images(run, column, message):
    scenario = {"data": {"name": "mnist-5k"}, "model": {"name": "logistic"}}
    with pytest.raises(InputError, match=message):
        run(scenario | {"attacks": [attribute(column)]})
