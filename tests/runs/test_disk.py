"""The estimate of a run's disk against its real peak, and the refusal of one that cannot fit."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from typer.testing import CliRunner

import fedpriv
from fedpriv import InputError, load_scenario
from fedpriv.cli import app
from fedpriv.cores import limited_to
from fedpriv.experiments.from_scenario import check
from fedpriv.federation.server import Server
from fedpriv.judge.attacks.prepared import PreparedAttack
from fedpriv.recording import RecordedRun

WATCHER = """
    import numpy as np
    from fedpriv.threat import Attack, Watch
    from fedpriv.threat.membership import MembershipGuess, MembershipQuestion

    class Watcher(Attack):
        def question(self):
            return MembershipQuestion(watch=Watch({}))

        def guess(self, view, challenge):
            return MembershipGuess(scores=np.arange(len(challenge.candidates), dtype=float))
"""
PARTIAL = {"name": "dssgd", "download_fraction": 0.5}
CASES = {
    "windows": ('uploads="victim", windows=2', {"victim": "all"}, {}),
    "sampled": (
        'models=True, uploads="all"',
        {},
        {"strategy": {"name": "fedadam", "fraction": 0.5}},
    ),
    "early": ('uploads="victim", rounds=frozenset(range(7))', {"victim": "all"}, {}),
    "partial": ('uploads="victim"', {"victim": "all"}, {"strategy": PARTIAL}),
    "participant": ("models=True", {"observer": "participant"}, {"strategy": PARTIAL}),
    "standalone": ("", {"observer": "public"}, {"strategy": {"name": "standalone"}}),
}


@pytest.fixture
def wide(small):
    """The model has 270 kB, so that vectors outweigh all else in the folder."""

    def scenario(**sections):
        defaults = {
            "rounds": 10,
            "partition": {"clients": 10, "records_per_client": 30},
            "model": {"name": "mlp", "hidden": [256, 256]},
            "training": {"steps": 1},
        }
        return small(**defaults | sections)

    return scenario


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


@pytest.fixture
def peak(run, tmp_path, monkeypatch):
    """Run, and look at the folder before each file is replaced, and after each training."""
    monkeypatch.setenv("FEDPRIV_CHECKPOINT_SECONDS", "0")
    out, sizes = tmp_path / "out", []

    def looking(function):
        def looked(*arguments):
            sizes.append(size_of(out))
            result = function(*arguments)
            sizes.append(size_of(out))
            return result

        return looked

    monkeypatch.setattr(Path, "replace", looking(Path.replace))
    monkeypatch.setattr(RecordedRun, "train", looking(RecordedRun.train))

    def measure(scenario):
        run(scenario, out=out)
        return max(sizes)

    return measure


def estimate(scenario, cores=1):
    with limited_to(cores):
        return check(load_scenario(scenario)).disk_bytes


def assert_close_above(estimated, real):
    assert real <= estimated <= 1.25 * real


@pytest.mark.parametrize("case", CASES)
def test_the_estimate_is_a_little_above_the_real_peak(wide, code, peak, case):
    watch, keys, sections = CASES[case]
    attack = {"factory": code("Watcher", WATCHER.format(watch)), "observer": "server"} | keys
    scenario = wide(attacks=[attack], **sections)
    assert_close_above(estimate(scenario), peak(scenario))


def test_the_estimate_counts_the_judges_copy(wide, peak):
    scenario = wide(attacks=[{"name": "property", "observer": "server", "copies": 1}])
    assert_close_above(estimate(scenario), peak(scenario))


def test_the_estimate_counts_sparse_uploads_and_the_dense_ones_of_the_control(wide, code, peak):
    source = WATCHER.format('uploads="all"')
    scenario = wide(
        partition={"clients": 2, "records_per_client": 250},
        privacy={"selective": {"upload_fraction": 0.2}},
        attacks=[{"factory": code("Watcher", source), "observer": "server"}],
    )
    assert_close_above(estimate(scenario), peak(scenario))


def test_the_estimate_counts_copies_that_run_at_once(wide, monkeypatch):
    scenario = wide(attacks=[{"name": "property", "observer": "server", "copies": 3}])
    found = []
    for cores in (1, 2, 3, 4):
        monkeypatch.setattr("fedpriv.experiments.disk.available_cores", lambda cores=cores: cores)
        found.append(estimate(scenario))
    assert found[1] - found[0] == found[2] - found[1] > 10 * 270_000
    assert found[3] == found[2]


@pytest.fixture
def disk_of(monkeypatch):
    """Make a folder the only thing on a disk of so many bytes."""

    def mount(folder, capacity):
        real = shutil.disk_usage

        def usage(path):
            if not Path(path).is_relative_to(folder):
                return real(path)
            return SimpleNamespace(total=capacity, free=capacity - size_of(folder))

        folder.mkdir(exist_ok=True)
        monkeypatch.setattr(shutil, "disk_usage", usage)

    return mount


EVERYONE = [{"name": "membership", "observer": "server", "victim": "all"}]


@pytest.mark.parametrize("command", ["check", "simulate", "sweep"])
def test_a_run_that_cannot_fit_is_refused_before_training(
    wide, tmp_path, disk_of, monkeypatch, command
):
    scenario = wide(attacks=EVERYONE, rounds=2)
    if command == "sweep":
        scenario["sweep"] = {"grid": {"rounds": [1, 30]}}
    else:
        scenario["rounds"] = 30
    (path := tmp_path / "scenario.yaml").write_text(yaml.safe_dump(scenario))
    disk_of(disk := tmp_path / "disk", 20_000_000)
    monkeypatch.setattr(Server, "run", None)
    result = CliRunner().invoke(app, [command, str(path), "--out", str(disk / "new" / "run")])
    assert result.exit_code == 2
    for words in ("only 20.0 MB is free", "attacks watch", "one victim", "--out"):
        assert words in result.output
    assert not list(disk.iterdir())


def test_a_sweep_is_refused_if_its_runs_fit_only_one_at_a_time(
    wide, tmp_path, disk_of, monkeypatch
):
    scenario = wide(attacks=EVERYONE)
    disk_of(tmp_path / "disk", int(1.5 * estimate(scenario)))
    monkeypatch.setattr("fedpriv.experiments.sweep.running.available_cores", lambda: 2)
    scenario["sweep"] = {"grid": {"training.learning_rate": [0.1, 0.2]}}
    with pytest.raises(InputError, match=r"2 at a time.*Lower --workers"):
        fedpriv.sweep(scenario, out=tmp_path / "disk" / "out", workers=1)


def test_a_resumed_run_needs_room_only_for_the_rest(run, wide, tmp_path, disk_of, monkeypatch):
    scenario, out = wide(rounds=4, attacks=EVERYONE), tmp_path / "disk" / "run"
    needed = estimate(scenario)
    disk_of(out.parent, needed + 10_000)

    def interrupted(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(PreparedAttack, "play", interrupted)
        run(scenario, out=out)
    with pytest.raises(InputError, match="of disk"):
        run(scenario, out=out.parent / "second")
    assert run(scenario, out=out, resume=True).attacks
    disk_of(out.parent, size_of(out))
    assert fedpriv.simulate(scenario, out=out, resume=True, report=False).attacks
