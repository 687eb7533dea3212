"""Folders written in format 1 have to open in every release. Never write them again.

Their pictures and reports are left out, since those hold MNIST digits.
"""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import fedpriv
from fedpriv import load_results, load_scenario
from fedpriv.data import Reserve
from fedpriv.experiments import from_scenario
from fedpriv.experiments.attack_list import AttackList
from fedpriv.federation.server import Server
from fedpriv.report.run.html import write_report
from fedpriv.report.sweep.files import write_sweep_files
from fedpriv.report.sweep.results import load_sweep

STORED = Path(__file__).parent / "format_1"


def test_stored_results_open_and_give_a_report(tmp_path):
    folder = shutil.copytree(STORED / "finished", tmp_path / "run")
    results = load_results(folder)
    assert load_scenario(folder / "scenario.yaml").strategy.name == "fedadam"
    assert (len(results.rounds), results.attacks[0].metric, results.passed) == (3, "auc", True)
    assert "membership-loss" in write_report(folder).read_text()


@pytest.fixture
def trained(monkeypatch):
    """The numbers of the rounds that get trained."""
    train_round, numbers = Server._train_round, []
    monkeypatch.setattr(
        Server, "_train_round", lambda *given: (numbers.append(given[-1]), train_round(*given))
    )
    return numbers


def test_a_stored_checkpoint_resumes_where_it_stopped(run, tmp_path, trained):
    folder = shutil.copytree(STORED / "interrupted", tmp_path / "run")
    resumed = run(folder / "scenario.yaml", out=folder, resume=True)
    finished = load_results(STORED / "finished")
    assert trained[0] == 3  # a positive control may follow
    assert resumed.rounds[-1].loss == pytest.approx(finished.rounds[-1].loss, rel=1e-3)
    assert resumed.privacy.clients[0].steps == finished.privacy.clients[0].steps


def test_stored_uploads_and_client_models_reach_the_attacks_after_a_resume(run, tmp_path, trained):
    folder = shutil.copytree(STORED / "interrupted_with_uploads", tmp_path / "run")
    resumed = run(folder / "scenario.yaml", out=folder, resume=True)
    assert trained[0] == 3  # a positive control may follow
    whole = run(folder / "scenario.yaml")
    assert resumed.privacy == whole.privacy
    assert resumed.rounds[-1].loss == pytest.approx(whole.rounds[-1].loss, rel=1e-4)
    assert [each.score for each in resumed.attacks] == pytest.approx(
        [each.score for each in whole.attacks], abs=0.01
    )


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_a_stored_sweep_opens_and_gives_the_same_table(tmp_path):
    folder = shutil.copytree(STORED / "sweep", tmp_path / "sweep")
    sweep = load_sweep(folder)
    assert [run.accuracy_loss is not None for run in sweep.runs] == [True, True]
    assert "noise_multiplier=2.0" in write_sweep_files(sweep).read_text()
    for stored, now in zip(
        *(rows(f / "sweep.csv") for f in (STORED / "sweep", folder)), strict=True
    ):
        assert stored.items() <= now.items()


def test_a_stored_sweep_resumes_without_training(tmp_path, trained):
    folder = shutil.copytree(STORED / "sweep", tmp_path / "sweep")
    resumed = fedpriv.sweep(folder / "scenario.yaml", out=folder, resume=True, workers=1)
    assert (trained, resumed.failed) == ([], [])
    assert [run.entry for run in resumed.runs] == [
        r.entry for r in load_sweep(STORED / "sweep").runs
    ]


def test_a_stored_checkpoint_is_trained_again_for_an_attack_that_a_gate_adds(
    run, tmp_path, trained
):
    folder = shutil.copytree(STORED / "interrupted_with_uploads", tmp_path / "run")
    inputs = json.loads((folder / "checkpoint/inputs.json").read_text())
    inputs["scenario"]["limits.no_leak"] = ["record"]
    (folder / "checkpoint/inputs.json").write_text(json.dumps(inputs))
    gate = {"limits.no_leak": ["record"]}
    resumed = run(folder / "scenario.yaml", overrides=gate, out=folder, resume=True)
    assert trained[:3] == [1, 2, 3] and "gradient_leakage" in {
        each.name for each in resumed.attacks
    }


@pytest.mark.parametrize("finished", [False, True])
def test_a_run_that_held_back_no_training_rows_resumes_on_its_own_split(
    run, tmp_path, monkeypatch, finished
):
    random, path, out = np.random.default_rng(0), tmp_path / "wide.csv", tmp_path / "run"
    header = ",".join([*(f"x{index}" for index in range(30)), "y"])
    table = np.c_[random.normal(size=(600, 30)), random.integers(2, size=600)]
    np.savetxt(path, table, "%g", ",", header=header, comments="")
    scenario = {
        "rounds": 2,
        "data": {"path": str(path), "label": "y"},
        "model": {"name": "logistic"},
    }
    attacked = scenario | {
        "attacks": [{"name": "membership", "observer": "public", "candidates": 100}]
    }
    with monkeypatch.context() as earlier:
        # As released: the 120 test rows counted as non-members, so no training row was held back.
        earlier.setattr(from_scenario, "reserve_for", lambda *_: Reserve())
        earlier.setattr(from_scenario, "list_attacks", lambda *_, **__: AttackList())
        stored = run(attacked, out=out)
    inputs = json.loads((out / "checkpoint/inputs.json").read_text())
    del inputs["checksum"]
    (out / "checkpoint/inputs.json").write_text(json.dumps(inputs))
    if not finished:
        (out / "results.json").unlink()
    resumed = run(attacked, out=out, resume=True)
    assert resumed.weights_sha256 == stored.weights_sha256 != run(attacked).weights_sha256
    assert finished or "membership-loss is left out" in " ".join(resumed.warnings)
