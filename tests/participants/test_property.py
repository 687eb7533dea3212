import itertools

import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal

from fedpriv.errors import InputError
from fedpriv.judge.property import game
from fedpriv.judge.runs import Runs
from fedpriv_attacks.fingerprints.gradients import GradientProbe
from fedpriv_attacks.property.inputs import CovarianceTest

ATTACK = {"name": "property", "observer": "server"}


@pytest.fixture
def patients(tmp_path):
    """A scenario on a table in which smokers are mostly ill, and the ward says it outright."""
    generator = np.random.default_rng(0)
    lines = ["age,smoker,town,ward,ill"]
    for ill in generator.random(1200) < 0.4:
        smoker = "yes" if generator.random() < (0.6 if ill else 0.2) else "no"
        town = generator.choice(["Ayr", "Bath", "Cork"])
        lines.append(f"{generator.normal(50, 10):.1f},{smoker},{town},{'AB'[int(ill)]},{int(ill)}")
    path = tmp_path / "patients.csv"
    path.write_text("\n".join(lines))
    return lambda **options: {
        "rounds": 2,
        "data": {"path": str(path), "label": "ill"},
        "partition": {"clients": 20},
        "model": {"name": "mlp", "hidden": [16]},
        "attacks": [{**ATTACK, "copies": 2, **options}],
    }


def test_the_server_finds_a_planted_pattern_in_a_copy_of_the_federation(run, federation):
    keys = {"partition": {"clients": 25, "records_per_client": 50}, "style": 0}
    attacked = run(federation({**ATTACK, "strength": 1.0}, **keys))
    (result,) = attacked.attacks
    assert (result.level, result.verdict) == ("participant", "leaks")
    assert result.score > 0.9
    assert (result.metrics["trials"], result.metrics["copies"]) == (100, 4)
    assert attacked.weights_sha256 == run(federation(**keys)).weights_sha256


@pytest.mark.parametrize("observer", ["server", "participant", "public"])
def test_an_observer_of_sums_is_asked_once_in_each_copy(run, federation, observer):
    attack = {**ATTACK, "observer": observer, "strength": 1.0, "copies": 16}
    keys = {"partition": {"clients": 2}, "privacy": {"secure_aggregation": True}}
    (result,) = run(federation(attack, owners=16, style=0, rounds=1, **keys)).attacks
    assert result.metrics["trials"] == result.metrics["copies"] == 16
    assert result.verdict == "leaks"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"column": "smoker"}, "smoker = yes"),
        ({"column": "town", "value": "Cork"}, "town = Cork"),
        ({"column": "age"}, "age above the median"),
    ],
)
def test_a_property_is_read_from_a_column(run, patients, options, words):
    (result,) = run(patients(**options)).attacks
    assert result.verdict == "leaks"
    assert result.score > 0.85
    assert words in result.summary


def test_holders_keep_their_labels_though_the_property_goes_with_a_class(
    run, patients, monkeypatch
):
    trained, train = [], Runs.train

    def spy(runs, experiment, *others):
        trained.append((runs.honest.experiment, experiment))
        return train(runs, experiment, *others)

    monkeypatch.setattr(Runs, "train", spy)
    run(patients(column="smoker", share=1.0, copies=1))
    ((honest, copy),) = trained
    column = next(column for column in honest.dataset.columns if column.name == "smoker")
    smokes = copy.dataset.records.x[:, column.start + column.categories.index("yes")]
    assert sorted(smokes[rows].mean() for rows in copy.split.rows) == [0] * 10 + [1] * 10
    for client in range(20):
        assert np.array_equal(copy.records_of(client).y, honest.records_of(client).y)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"column": "smokr"}, "Did you mean 'smoker'"),
        ({"column": "ill"}, "no feature is called 'ill'"),
        ({"column": "ward"}, "not a property apart from the label"),
        ({"column": "town"}, "Ayr, Bath, Cork"),
        ({"column": "age", "value": 50}, "is numeric"),
        ({"value": "yes"}, "only with column"),
        ({"share": 0.0}, "share"),
        ({"observer": "public", "copies": 1}, "at least 2"),
    ],
)
def test_bad_options_are_refused(run, patients, options, message):
    with pytest.raises(InputError, match=rf"attacks\.0.*{message}"):
        run(patients(**options))


def test_images_have_no_columns(run):
    scenario = {"data": {"name": "mnist-5k"}, "model": {"name": "logistic"}}
    with pytest.raises(InputError, match="only a table has columns"):
        run({**scenario, "attacks": [{**ATTACK, "column": "ink"}]})


def test_the_covariance_test_agrees_with_gaussian_densities():
    generator = np.random.default_rng(0)
    having, lacking, seen = (generator.normal(size=(rows, 6)) for rows in (50, 50, 4))
    having += generator.normal(size=(50, 1))
    unit = np.square(lacking).sum(axis=0).mean() * 6 / 7
    lengths = []
    for rows in (having, lacking):
        density = multivariate_normal(cov=rows.T @ rows / unit + 0.03 * np.eye(6))
        lengths.append(np.sum(density.logpdf(np.zeros(6)) - density.logpdf(seen)))
    # A seventh input is always 0, as padding is.
    having, lacking, seen = (
        torch.tensor(np.pad(rows, ((0, 0), (1, 0))), dtype=torch.float32)
        for rows in (having, lacking, seen)
    )
    test = CovarianceTest(having, lacking)
    assert test.score(seen) == pytest.approx(lengths[1] / lengths[0] - 1, rel=1e-4)
    assert test.gap == pytest.approx(test.score(having) - test.score(lacking), rel=1e-4)


@pytest.fixture
def copies(monkeypatch):
    """The recordings of the copies that a run trains, in this process."""
    recordings, train = [], Runs.train

    def spy(*arguments):
        recordings.append(train(*arguments))
        return recordings[-1]

    monkeypatch.setattr(Runs, "train", spy)
    return recordings


@pytest.mark.parametrize(
    "privacy",
    [
        {"dp_sgd": {"target_epsilon": 50}},
        {"client_dp": {"target_epsilon": 50, "noise_at": "server", "clip_norm": 1}},
    ],
)
def test_a_copy_that_stops_early_shows_what_the_whole_copy_would(
    run, federation, copies, monkeypatch, privacy
):
    attack = {**ATTACK, "rounds": 2, "copies": 1}
    scenario = federation(attack, clients=4, rounds=5, privacy=privacy)
    (short,) = run(scenario).attacks
    monkeypatch.setattr(game, "rounds_to_train", lambda setting, question: setting.rounds)
    (whole,) = run(scenario).attacks
    # Each run trains a defended copy, and then one for its positive control.
    assert [each.experiment.schedule.rounds for each in copies] == [2, 2, 5, 5]
    for one, other in zip(*(each.sightings["server"] for each in copies[::2]), strict=True):
        assert np.array_equal(one.vector.dense(), other.vector.dense())
    assert "stop after round 2" in short.notes[-1] and "stop" not in whole.notes[-1]


@pytest.mark.parametrize(
    ("observer", "fraction", "trained"),
    [("server", 0.5, 2), ("participant", 1.0, 2), ("participant", 0.5, 3), ("public", 1.0, 3)],
)
def test_copies_stop_early_only_if_later_rounds_cannot_reach_the_attack(
    run, federation, copies, observer, fraction, trained
):
    attack = {**ATTACK, "observer": observer, "rounds": 2, "copies": 2}
    run(federation(attack, clients=4, rounds=3, strategy={"fraction": fraction}))
    assert {each.experiment.schedule.rounds for each in copies} == {trained}


def test_reusing_work_between_copies_changes_no_score(run, federation, monkeypatch):
    def scores():
        (result,) = run(federation({**ATTACK, "copies": 3, "strength": 0.1})).attacks
        return result.score

    descents, descent = [], GradientProbe.descent
    monkeypatch.setattr(GradientProbe, "descent", lambda *a: descents.append(1) or descent(*a))
    reusing, work = scores(), len(descents)
    keys = itertools.count()
    monkeypatch.setattr("fedpriv_attacks.property.digest", lambda groups: str(next(keys)))
    assert scores() == reusing
    assert len(descents) - work > 1.4 * work
