import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
import yaml


@pytest.fixture
def environment(tmp_path):
    """For processes that start Ray or Flower: a private home, loopback only, nothing sent out."""
    home = tmp_path / "home"
    home.mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    return os.environ | {
        "HOME": str(home),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "FEDPRIV_WORKERS": "2",
        "FEDPRIV_TEST_MARK": str(tmp_path),
    }


@pytest.fixture
def survivors(tmp_path):
    """List the live processes that this test started, however far down. They end with the test."""

    def find(patience=0):
        deadline, mark = time.monotonic() + patience, f"FEDPRIV_TEST_MARK={tmp_path}\0".encode()
        while True:
            found = []
            for file in Path("/proc").glob("[0-9]*/environ"):
                with suppress(OSError):
                    if mark in file.read_bytes():
                        found.append(int(file.parent.name))
            if not found or time.monotonic() >= deadline:
                return found
            time.sleep(0.1)

    yield find
    for process in find():
        with suppress(ProcessLookupError):
            os.kill(process, signal.SIGKILL)


@pytest.fixture
def start(tmp_path, environment, survivors):
    """Start the real command on a scenario, in a process group of its own as a shell would."""

    def command(scenario, *options, out="out", **variables):
        path = tmp_path / f"{out}.yaml"
        path.write_text(yaml.safe_dump(scenario))
        return subprocess.Popen(
            ["fedpriv", "simulate", path, "--out", tmp_path / out, *options],
            env=environment | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    return command
