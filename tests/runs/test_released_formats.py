"""Folders written in format 1 have to open in every release. Never write them again."""

import shutil
from pathlib import Path

import pytest

from fedpriv import load_results, load_scenario
from fedpriv.federation.server import Server
from fedpriv.report.html import write_report

STORED = Path(__file__).parent / "format_1"


def test_stored_results_open_and_give_a_report(tmp_path):
    folder = shutil.copytree(STORED / "finished", tmp_path / "run")
    results = load_results(folder)
    assert load_scenario(folder / "scenario.yaml").strategy.name == "fedadam"
    assert (len(results.rounds), results.attacks[0].metric, results.passed) == (3, "auc", True)
    assert "membership-loss" in write_report(folder).read_text()


def test_a_stored_checkpoint_resumes_where_it_stopped(run, tmp_path, monkeypatch):
    folder = shutil.copytree(STORED / "interrupted", tmp_path / "run")
    train_round, trained = Server._train_round, []
    monkeypatch.setattr(
        Server, "_train_round", lambda *given: (trained.append(given[-1]), train_round(*given))
    )
    resumed = run(folder / "scenario.yaml", out=folder, resume=True)
    finished = load_results(STORED / "finished")
    assert trained == [3]
    assert resumed.rounds[-1].loss == pytest.approx(finished.rounds[-1].loss, rel=1e-3)
    assert resumed.privacy.clients[0].steps == finished.privacy.clients[0].steps
