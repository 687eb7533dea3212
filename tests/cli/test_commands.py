import json
import subprocess
import sys

import pytest
import yaml
from typer.testing import CliRunner

from fedpriv import load_results
from fedpriv.cli import app

DP_SGD = {"dp_sgd": {"target_epsilon": 4}}


@pytest.fixture
def fedpriv(tmp_path, small, monkeypatch):
    """Run a command on `s.yaml`, which is the small scenario with these sections."""
    monkeypatch.chdir(tmp_path)

    def invoke(command, *options, **sections):
        (tmp_path / "s.yaml").write_text(yaml.safe_dump(small(**sections)))
        return CliRunner().invoke(app, [command, "s.yaml", *options], catch_exceptions=False)

    return invoke


def test_simulate_writes_a_whole_run_folder(fedpriv, tmp_path):
    attacks = [{"name": "membership", "method": "loss"}]
    done = fedpriv("simulate", "--json", privacy=DP_SGD, attacks=attacks)
    [folder] = (tmp_path / "runs").iterdir()
    assert done.exit_code == 0
    assert json.loads(done.stdout) == json.loads((folder / "results.json").read_text())
    expected = {"scenario.yaml", "report.html", "tensorboard", "model.safetensors", "checkpoint"}
    assert expected < {path.name for path in folder.iterdir()}
    assert (folder / load_results(folder).attacks[0].files["scores"]).exists()
    assert str(folder.relative_to(tmp_path) / "report.html") in done.stderr


def test_check_prints_json_alone_and_trains_nothing(fedpriv, tmp_path):
    done = fedpriv("check", "--json", "--set", "privacy.delta=0.01", privacy=DP_SGD)
    plan = json.loads(done.stdout)
    assert (done.exit_code, plan["data"]["records"]) == (0, 1000)
    assert all(3.9 < client["epsilon"] <= 4 for client in plan["privacy"]["clients"])
    assert "δ" in done.stderr
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize("command", ["check", "simulate"])
@pytest.mark.parametrize(("limit", "status"), [(5, 0), (3, 3)])
def test_an_exceeded_limit_exits_3(fedpriv, tmp_path, command, limit, status):
    done = fedpriv(command, privacy=DP_SGD, limits={"epsilon": {"record": limit}})
    assert done.exit_code == status
    assert len(list(tmp_path.glob("runs/*/results.json"))) == (command == "simulate")


@pytest.mark.parametrize("command", ["check", "simulate"])
@pytest.mark.parametrize(
    ("override", "key"),
    [
        ("training.learnin_rate=1", "learning_rate"),
        ("rounds=-1", "rounds"),
        ("training.learning_rate=.nan", "learning_rate"),
        ("partition.records_per_client=900", "records_per_client"),
        ("model={name: nope, hidden: null}", "model.name"),
        ("limits.max_score.nope=0.6", "max_score"),
    ],
)
def test_bad_input_exits_2_with_file_and_key(fedpriv, tmp_path, command, override, key):
    done = fedpriv(command, "--set", override)
    assert (done.exit_code, done.stdout) == (2, "")
    assert done.stderr.count("s.yaml") == 1 and key in done.stderr
    assert not (tmp_path / "runs").exists()


def test_a_failed_run_exits_1(fedpriv):
    done = fedpriv("simulate", training={"learning_rate": 1e30})
    assert done.exit_code == 1 and "round 1" in done.stderr


@pytest.mark.parametrize(
    ("words", "address"),
    [
        (["s.yaml", "--ray"], "local"),
        (["--ray", "s.yaml"], "local"),
        (["s.yaml", "--ray", "--resume"], "local"),
        (["s.yaml", "--ray", "head:6379"], "head:6379"),
        (["s.yaml", "--ray", "auto"], "auto"),
    ],
)
def test_rays_address_is_optional(fedpriv, monkeypatch, words, address):
    def refuse(asked):
        sys.exit(f"asked for {asked}")

    fedpriv("check")
    monkeypatch.setattr("fedpriv.experiments.simulation.ray_session", refuse)
    assert f"asked for {address}" in CliRunner().invoke(app, ["simulate", *words]).output


def test_list_names_everything_with_a_description():
    sections = json.loads(CliRunner().invoke(app, ["list", "--json"]).stdout)
    expected = ["mnist_2party", "mnist-5k", "shokri_cnn", "fedadam", "reidentification"]
    assert all(name in entries for name, entries in zip(expected, sections.values(), strict=True))
    descriptions = [text for entries in sections.values() for text in entries.values()]
    assert all(text and "Fails to load" not in text for text in descriptions)
    assert "mnist_2party" in CliRunner().invoke(app, ["list"]).stdout


def test_help_imports_nothing_heavy():
    program = (
        "import sys; from fedpriv.cli import app; app(['--help'], standalone_mode=False);"
        "sys.exit(str({'torch', 'numpy', 'flwr', 'pydantic'} & set(sys.modules) or ''))"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "simulate" in done.stdout and done.stderr.strip() == ""
