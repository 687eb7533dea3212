"""The choice of PyTorch's build, with a stand-in for pip, and the list of lower bounds."""

import importlib.util
import subprocess
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
MIRROR = "global.index-url='https://mirror.invalid/simple'\n"


@pytest.fixture
def script():
    spec = importlib.util.spec_from_file_location("script", ROOT / "scripts/install_torch.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def sources_used(script):
    """Where the script installs from, on a machine with these properties."""

    def run(choice, offered=False, config="", gpu=False, system="linux", present="", fails=False):
        used = []

        def pip(*arguments, shown=True):
            if arguments[0] == "config":
                return SimpleNamespace(returncode=0, stdout=config)
            assert arguments[-1] == f"torch=={script.pinned_version()}+cpu"
            if "--dry-run" in arguments:
                assert "--index-url" not in arguments
                return SimpleNamespace(returncode=int(not offered))
            assert shown
            used.append("pytorch" if script.CPU_INDEX in arguments else "configured")
            return SimpleNamespace(returncode=int(fails))

        script.pip, script.has_gpu = pip, lambda: gpu
        script.installed_version = lambda: present.format(script.pinned_version())
        script.sys = SimpleNamespace(platform=system, exit=sys.exit)
        script.install(choice)
        return used

    return run


@pytest.mark.parametrize(
    ("choice", "machine", "expected", "warns"),
    [
        ("auto", {}, ["pytorch"], False),
        ("auto", {"config": "global.cert='/etc/cert'\n"}, ["pytorch"], False),
        ("auto", {"offered": True}, ["configured"], False),
        ("auto", {"offered": True, "config": MIRROR}, ["configured"], False),
        ("auto", {"config": MIRROR}, [], True),
        ("auto", {"config": "global.cert='c'\n:env:.find-links='/wheels'\n"}, [], True),
        ("auto", {"fails": True}, ["pytorch"], True),
        ("auto", {"gpu": True}, [], True),
        ("auto", {"system": "darwin"}, [], False),
        ("auto", {"present": "{}+cu130"}, [], False),
        ("auto", {"present": "1.0.0"}, ["pytorch"], False),
        ("cpu", {"gpu": True, "config": MIRROR}, ["pytorch"], False),
        ("default", {}, [], False),
    ],
)
def test_the_build_and_its_source(sources_used, capsys, choice, machine, expected, warns):
    assert sources_used(choice, **machine) == expected
    assert ("3 GB" in capsys.readouterr().out) == warns


def test_a_cpu_build_that_was_asked_for_is_not_replaced_by_another(sources_used):
    with pytest.raises(SystemExit, match="TORCH=default"):
        sources_used("cpu", fails=True)


@pytest.mark.parametrize(
    ("printed", "found"), [("GPU 0: A100", True), ("No devices were found", False), (None, False)]
)
def test_a_gpu_is_one_that_the_driver_lists(script, tmp_path, monkeypatch, printed, found):
    if printed:
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{printed}'\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert script.has_gpu() == found


def test_every_requirement_but_torch_is_held_at_its_lower_bound():
    command = [sys.executable, ROOT / "scripts/lowest_versions.py"]
    pins = dict(line.split("==") for line in subprocess.check_output(command, text=True).split())
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for requirement in map(Requirement, project["dependencies"]):
        [bound] = [each.version for each in requirement.specifier if each.operator == ">="]
        assert pins[requirement.name] in requirement.specifier
        assert pins[requirement.name] == bound or requirement.name == "torch"
