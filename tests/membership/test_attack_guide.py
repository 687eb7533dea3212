"""The guide's own files, run as it says."""

import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from fedpriv.cli import app

GUIDE = (Path(__file__).parents[2] / "docs" / "writing-attacks.md").read_text()
FILES = {"python": "robustness.py", "yaml": "robustness.yaml", "toml": "pyproject.toml"}


@pytest.fixture
def example(tmp_path):
    folder = tmp_path / "example"
    folder.mkdir()
    for language, name in FILES.items():
        [text] = re.findall(rf"```{language}\n(.*?)```", GUIDE, flags=re.DOTALL)
        (folder / name).write_text(text)
    return folder


def test_the_example_as_a_factory_file_wins_and_scores_chance_untrained(run, example):
    [trained] = run(example / "robustness.yaml").attacks
    [untrained] = run(example / "robustness.yaml", overrides=["rounds=0"]).attacks
    assert trained.verdict == "leaks"
    assert untrained.interval[0] < 0.5 < untrained.interval[1]


def test_the_example_as_an_installed_plugin(run, example, tmp_path, monkeypatch):
    site = tmp_path / "site"
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--disable-pip-version-check"]
    command = [sys.executable, "-m", "pip", "install", *offline, "--target", site, example]
    subprocess.run(command, check=True, capture_output=True)
    (example / "robustness.py").unlink()
    monkeypatch.syspath_prepend(site)

    assert "Members keep their label" in CliRunner().invoke(app, ["list"]).output
    attacks = [{"name": "robustness", "observer": "public", "noise": 0.5}]
    [attack] = run(example / "robustness.yaml", overrides={"attacks": attacks}).attacks
    assert (attack.name, attack.verdict) == ("robustness", "leaks")
    assert Path(sys.modules.pop("robustness").__file__).parent == site


def test_the_listed_questions_exist():
    listed = re.findall(r"^\| `(\w+)` \| `(\w+Question)` \|", GUIDE, flags=re.MULTILINE)
    assert len(listed) == 9
    for module, question in listed:
        assert hasattr(importlib.import_module(f"fedpriv.threat.{module}"), question)
