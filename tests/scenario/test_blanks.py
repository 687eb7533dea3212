"""A key with no value draws a warning where that switches a safeguard off."""

import json
import pickle

import pytest

from fedpriv.experiments.from_scenario import check
from fedpriv.experiments.sweep.expansion import expand
from fedpriv.scenario import load_scenario

BARE = "privacy:\n  dp_sgd:\n  # target_epsilon: 3\n"


@pytest.fixture
def write(tmp_path):
    def write_(text, data="{name: mnist-5k}"):
        path = tmp_path / "s.yaml"
        path.write_text(f"data: {data}\nmodel: {{name: logistic}}\n{text}")
        return path

    return write_


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("privacy:\n  dp_sgd: VALUE\n  delta: 1e-6", "privacy.dp_sgd"),
        ("privacy: {client_dp: VALUE}", "privacy.client_dp"),
        ("privacy:\n  secure_aggregation: VALUE", "privacy.secure_aggregation"),
        ("privacy: VALUE", "privacy"),
        ("attacks: VALUE", "attacks"),
        ("limits:\n  epsilon: VALUE", "limits.epsilon"),
    ],
)
def test_a_bare_key_is_named_and_a_written_null_is_not(text, key, write):
    bare = load_scenario(write(text.replace("VALUE", "")))
    (warning,) = bare.warnings
    assert warning.startswith(f"{key} has no value")
    for null in ("null", "~"):
        meant = load_scenario(write(text.replace("VALUE", null)))
        assert meant.warnings == [] and meant == bare


def test_a_harmless_default_draws_no_warning(write):
    assert load_scenario(write("description:\ntraining:\nrounds:")).warnings == []


def test_the_warning_lasts_until_the_key_is_set(write):
    scenario = load_scenario(write(BARE), ["rounds=1", "privacy.delta=1e-6"])
    assert load_scenario(pickle.loads(pickle.dumps(scenario)), ["seed=1"]).warnings
    for override in ("privacy.dp_sgd.target_epsilon=3", "privacy.dp_sgd=null", "privacy=null"):
        assert load_scenario(scenario, [override]).warnings == []


def test_only_the_undefended_runs_of_a_sweep_warn(write):
    variants = "sweep:\n  variants:\n    dp: {privacy.dp_sgd.target_epsilon: 3}\n    other:\n"
    for text in (BARE + variants, variants + "      privacy:\n        dp_sgd:\n"):
        runs = expand(load_scenario(write(text)))
        assert [len(each.scenario.warnings) for each in runs] == [0, 1]


def test_it_reaches_check_the_results_and_the_report(write, blobs, run):
    path = write(f"rounds: 1\n{BARE}", f"{{path: {json.dumps(blobs())}}}")
    (warning,) = load_scenario(path).warnings
    assert warning in check(load_scenario(path)).warnings
    folder = run(path, report=True).folder
    for name in ("results.json", "report.html"):
        assert "privacy.dp_sgd has no value" in (folder / name).read_text("utf-8")
