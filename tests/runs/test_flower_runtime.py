import re
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
import yaml

from fedpriv import load_results

pytestmark = pytest.mark.runtime


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


@pytest.fixture
def after_another_ray(environment):
    """Ray's folder names a cluster that does not answer, as after one that has ended badly."""
    scratch = tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True)
    with scratch as folder, socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        Path(folder, "ray").mkdir()
        Path(folder, "ray/ray_current_cluster").write_text(f"127.0.0.1:{dead.getsockname()[1]}")
        yield environment | {"RAY_TMPDIR": folder}


def test_flwr_run_gives_the_same_weights(run, small, tmp_path, after_another_ray, survivors):
    manual = (Path(__file__).parents[2] / "docs/running.md").read_text()
    app = tmp_path / "app"
    app.mkdir()
    (app / "pyproject.toml").write_text(re.search(r"```toml\n(.*?)```", manual, re.S)[1])
    scenario = small(
        rounds=2,
        partition={"records_per_client": [60, 100]},
        privacy={"dp_sgd": {"noise_multiplier": 1}},
        attacks=[{"name": "membership", "method": "trajectory", "observer": "server"}],
    )
    (tmp_path / "s.yaml").write_text(yaml.safe_dump(scenario))
    ports = {
        "FLWR_LOCAL_SUPERLINK_HTTP_API_PORT": free_port(),
        "FLWR_LOCAL_CONTROL_API_PORT": free_port(),
    }
    config = f"scenario='{tmp_path / 's.yaml'}' out='{tmp_path / 'out'}'"
    done = subprocess.run(
        [
            "flwr",
            "run",
            app,
            "--stream",
            "--federation-config",
            "num-supernodes=2",
            "--run-config",
            config,
        ],
        env=after_another_ray | ports,
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert (tmp_path / "out/results.json").exists(), done.stdout + done.stderr
    theirs, ours = load_results(tmp_path / "out"), run(scenario)
    assert theirs.weights_sha256 == ours.weights_sha256
    assert (theirs.privacy, theirs.attacks) == (ours.privacy, ours.attacks)
