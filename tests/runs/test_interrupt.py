import os
import shlex
import signal
import time

import pytest


@pytest.mark.parametrize("options", [[], pytest.param(["--ray"], marks=pytest.mark.runtime)])
def test_ctrl_c_leaves_no_process_and_prints_how_to_resume(
    start, small, tmp_path, survivors, options
):
    scenario = small(rounds=100_000, training={"batch_size": 20, "epochs": 30})
    process = start(scenario, "--set", "name=a b", *options, FEDPRIV_CHECKPOINT_SECONDS="0")
    while not (tmp_path / "out/checkpoint/state.safetensors").exists():
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.1)
    assert len(survivors()) >= 3
    os.killpg(process.pid, signal.SIGINT)
    output = process.communicate(timeout=60)[0]
    assert process.returncode == 130 and "Traceback" not in output
    assert survivors(patience=10) == []
    words = shlex.split(output.splitlines()[-1])
    assert words[:5] == ["fedpriv", "simulate", str(tmp_path / "out.yaml"), "--set", "name=a b"]
    assert words[-3:] == ["--out", str(tmp_path / "out"), "--resume"]
