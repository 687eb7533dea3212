import errno
import multiprocessing
import os
import random
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from fedpriv import InputError, RunError
from fedpriv.experiments import run_folder
from fedpriv.federation.server import Server

ATTACKS = [
    {"name": "membership", "method": "trajectory", "observer": "server"},
    {"name": "membership", "method": "trajectory", "id": "participant"},
]
STATEFUL = {
    "clients' models": {
        "strategy": {"name": "dssgd", "schedule": "async", "download_fraction": 0.5},
        "privacy": {"dp_sgd": {"noise_multiplier": 1}},
    },
    "the server's moments": {
        "strategy": {"name": "fedadam", "fraction": 0.6, "dropout": 0.2},
        "privacy": {"client_dp": {"noise_multiplier": 0.8}},
    },
    "momentum": {"strategy": {"name": "fedavgm", "options": {"server_momentum": 0.9}}},
    "standalone": {"strategy": {"name": "standalone"}},
}


@pytest.fixture(autouse=True)
def _checkpoint_every_round(monkeypatch):
    monkeypatch.setenv("FEDPRIV_CHECKPOINT_SECONDS", "0")


@pytest.fixture
def stop_in_round(monkeypatch):
    """Interrupt the next run in that round, and list the rounds that are trained."""
    train_round, trained, stops = Server._train_round, [], []

    def watched(server, grid, number):
        train_round(server, grid, number)
        trained.append(number)
        if stops == [number]:
            stops.clear()
            raise KeyboardInterrupt

    monkeypatch.setattr(Server, "_train_round", watched)

    def arm(number):
        stops.append(number)
        return trained

    return arm


def assert_same(resumed, unbroken):
    assert resumed.model_dump(exclude={"timing"}) == unbroken.model_dump(exclude={"timing"})
    events = EventAccumulator(str(resumed.folder / "tensorboard"), purge_orphaned_data=False)
    [tag] = [tag for tag in events.Reload().Tags()["scalars"] if tag.split("/")[-1] == "loss"]
    assert [event.step for event in events.Scalars(tag)] == [each.round for each in unbroken.rounds]


@pytest.mark.parametrize("case", STATEFUL)
def test_a_resumed_run_redoes_one_round_and_ends_the_same(
    run, small, tmp_path, stop_in_round, case
):
    scenario, out = small(rounds=6, attacks=ATTACKS, **STATEFUL[case]), tmp_path / "out"
    trained = stop_in_round(4)
    with pytest.raises(KeyboardInterrupt):
        run(scenario, out=out)
    resumed = run(scenario, out=out, resume=True)
    assert trained[:7] == [1, 2, 3, 4, 4, 5, 6]  # a positive control may follow
    assert_same(resumed, run(scenario))


@pytest.mark.parametrize("case", list(STATEFUL)[:2])
def test_kill_9_at_many_random_moments(run, small, tmp_path, case):
    scenario = small(rounds=12, attacks=ATTACKS, **STATEFUL[case])
    scenario["training"]["epochs"] = 6
    run(scenario)  # the imports and caches that the forked runs then find ready
    started = time.monotonic()
    unbroken = run(scenario, workers=2)
    length, moments, kills = time.monotonic() - started, random.Random(0), 0
    for attempt in range(100):
        arguments = {"out": tmp_path / f"killed-{attempt}", "resume": True, "workers": 2}
        for _ in range(3):
            fork = multiprocessing.get_context("fork")
            process = fork.Process(target=run, args=[scenario], kwargs=arguments)
            process.start()
            process.join(moments.uniform(0, 0.7 * length))
            process.kill()
            process.join()
            assert process.exitcode in (0, -9)
            kills += process.exitcode == -9
        assert_same(run(scenario, **arguments), unbroken)
        if kills >= 15:
            return
    pytest.fail("the runs always ended before they were killed")


def test_a_strategy_whose_state_cannot_be_stored_starts_again(
    run, small, code, tmp_path, stop_in_round
):
    odd = code(
        "Odd",
        """
        import itertools
        from flwr.app import Array
        from flwr.serverapp.strategy import FedAvg

        class Odd(FedAvg):
            def __init__(self):
                super().__init__()
                self.calls = itertools.count(1)

            def aggregate_train(self, server_round, replies):
                arrays, metrics = super().aggregate_train(server_round, replies)
                factor = 1 - 0.01 * next(self.calls)
                for key in arrays:
                    arrays[key] = Array(arrays[key].numpy() * factor)
                return arrays, metrics
        """,
    )
    scenario = small(strategy={"factory": odd})
    stop_in_round(3)
    with pytest.raises(KeyboardInterrupt):
        run(scenario, out=tmp_path / "out")
    assert_same(run(scenario, out=tmp_path / "out", resume=True), run(scenario))


def test_a_finished_run_is_returned_as_it_is_and_never_overwritten(run, small, stop_in_round):
    first = run(small())
    with pytest.raises(InputError, match="already holds a run"):
        run(small(), out=first.folder)
    trained = stop_in_round(1)
    trained.clear()
    assert run(first.folder / "scenario.yaml", out=first.folder, resume=True) == first
    assert trained == []


def test_a_users_own_file_in_the_folder_is_not_overwritten(run, small, tmp_path):
    (tmp_path / "scenario.yaml").write_text("mine")
    with pytest.raises(InputError, match=r"already holds scenario\.yaml"):
        run(small(), out=tmp_path, resume=True)
    assert (tmp_path / "scenario.yaml").read_text() == "mine"


def test_resume_names_a_changed_key(run, small):
    out = run(small()).folder
    with pytest.raises(InputError, match=r"training\.learning_rate was 0\.1 and is now 0\.2"):
        run(small(), overrides=["training.learning_rate=0.2"], out=out, resume=True)


def test_resume_notices_changed_data(run, small, blobs):
    out = run(small()).folder
    shutil.copy(blobs(records=1000, seed=1), small()["data"]["path"])
    with pytest.raises(InputError, match="the data have changed"):
        run(small(), out=out, resume=True)


@pytest.mark.parametrize("edited", ["build.py", "layer_sizes.py"])
def test_resume_notices_a_changed_factory_or_its_import(run, small, code, tmp_path, edited):
    (tmp_path / "layer_sizes.py").write_text("BIAS = True\n")
    source = """
        from layer_sizes import BIAS
        from torch import nn

        def build(shape, classes):
            return nn.Linear(shape[0], classes, bias=BIAS)
        """
    scenario = small(model={"factory": code("build", source)})
    out = run(scenario).folder
    with (tmp_path / edited).open("a") as file:
        file.write("BIAS = False\n")
    with pytest.raises(InputError, match=f"{edited} has changed"):
        run(scenario, out=out, resume=True)


@pytest.mark.parametrize("writes", [0, 3, 9, 20, 30])
def test_a_full_disk_is_explained_and_loses_nothing(run, small, tmp_path, monkeypatch, writes):
    scenario = small(rounds=4, attacks=ATTACKS, **STATEFUL["clients' models"])
    left = iter(np.arange(writes))

    def fsync(_):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(RunError, match=r"disk is full.*--resume"):
            run(scenario, out=tmp_path / "out")
    assert_same(run(scenario, out=tmp_path / "out", resume=True), run(scenario))


def test_a_second_run_on_the_same_folder_is_refused(run, small, tmp_path):
    with run_folder.locked(tmp_path / "out"), pytest.raises(InputError, match="another run"):
        run(small(), out=tmp_path / "out", resume=True)


def test_each_run_gets_a_new_folder_and_resume_takes_the_newest(run, small, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = (run(small(name="../a b"), out=None).folder for _ in range(2))
    assert first != second and first.parent == second.parent == Path("runs")
    assert run(small(name="../a b"), out=None, resume=True).folder == second


def test_raw_uploads_do_not_outlive_the_run(run, small):
    folder = run(small(attacks=ATTACKS, **STATEFUL["clients' models"])).folder / "checkpoint"
    assert {path.name for path in folder.iterdir()} == {
        "attacks",
        "checksums",
        "inputs.json",
        "state.safetensors",
    }
