"""Tests of the model that run while the next rounds train."""

import os
import time
from contextlib import closing

import numpy as np
import pytest

from fedpriv import RunError
from fedpriv.cores import can_fork
from fedpriv.experiments import scoring
from fedpriv.experiments.scoring import Scoring
from fedpriv.federation.server import Server

pytestmark = pytest.mark.skipif(not can_fork(), reason="without fork, every test is run at once")


@pytest.fixture(autouse=True)
def _from_the_second_round(monkeypatch):
    monkeypatch.setattr(scoring, "_SECONDS_BEFORE_FORKING", 0)
    monkeypatch.setattr(scoring, "_QUICK_SECONDS", 1e6)


def scores_of(scorer, rounds):
    with closing(Scoring(scorer, "shared", "own")) as scores:
        for number in range(1, rounds + 1):
            scores.start(number, np.full(3, number, dtype=np.float32))
        yield from scores.finished(wait=True)


@pytest.fixture
def held(tmp_path):
    """Holds back the tests of rounds 2 and 3 until that of round 4 has begun."""

    def hold(number):
        (tmp_path / str(number)).touch()
        while number in (2, 3) and not (tmp_path / "4").exists():
            time.sleep(0.001)

    return hold


def test_scores_come_in_order_and_each_is_of_its_own_model(held):
    def scorer(weights, grid, number):
        held(number)
        return weights.sum(), grid

    assert list(scores_of(scorer, 4)) == [(3, "shared"), (6, "own"), (9, "own"), (12, "shared")]


def test_the_first_round_whose_test_failed_is_the_one_named(held):
    def scorer(weights, grid, number):
        held(number)
        if number > 1:
            raise RunError(f"round {number}")

    with pytest.raises(RunError, match="round 2"):
        list(scores_of(scorer, 4))


def test_a_test_whose_process_dies_is_run_again():
    def scorer(weights, grid, number):
        return os._exit(1) if grid == "own" else weights.sum()

    assert list(scores_of(scorer, 3)) == [3, 6, 9]


def test_a_run_has_the_same_history_and_resumes(run, small, tmp_path, monkeypatch):
    scenario = small(rounds=6, privacy={"client_dp": {"noise_multiplier": 1.0}})
    expected, in_the_background = run(scenario), Scoring._in_the_background

    def noted(scores, item):
        (tmp_path / "forked").touch()
        return in_the_background(scores, item)

    monkeypatch.setattr(Scoring, "_in_the_background", noted)
    assert run(scenario, workers=2).rounds == expected.rounds
    assert (tmp_path / "forked").exists()

    def stop_in_the_fifth(server, grid, number, train_round=Server._train_round):
        if number == 5:
            raise KeyboardInterrupt
        train_round(server, grid, number)

    monkeypatch.setenv("FEDPRIV_CHECKPOINT_SECONDS", "0")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Server, "_train_round", stop_in_the_fifth)
        run(scenario, workers=2, out=tmp_path / "out")
    assert run(scenario, workers=2, out=tmp_path / "out", resume=True).rounds == expected.rounds
