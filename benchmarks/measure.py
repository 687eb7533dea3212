"""Time a whole process, and watch its memory. Linux only, since memory is read from /proc."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
FEDPRIV = str(Path(sys.executable).with_name("fedpriv"))
_SAMPLE_SECONDS = 0.5


@dataclass(frozen=True)
class Measurement:
    seconds: float
    output: str
    driver_gb: float
    """The main process's peak resident size."""
    all_gb: float
    """The peak of all its processes together, with shared pages counted once."""

    @property
    def result(self) -> dict[str, Any]:
        """The JSON object with which the output ends."""
        start = ("\n" + self.output).rindex("\n{")
        return json.JSONDecoder().raw_decode(self.output[start:])[0]


def measure(*command: object, memory: bool = False, **environment: str) -> Measurement:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started, driver, total = time.perf_counter(), 0.0, 0.0
        process = subprocess.Popen(
            list(map(str, command)), stdout=output, stderr=errors, env=os.environ | environment
        )
        while memory and process.poll() is None:
            driver = max(driver, _gigabytes(process.pid, "status", "VmHWM"))
            total = max(
                total, sum(_gigabytes(p, "smaps_rollup", "Pss") for p in _tree(process.pid))
            )
            time.sleep(_SAMPLE_SECONDS)
        status = process.wait()
        seconds = time.perf_counter() - started
        output.seek(0)
        errors.seek(0)
        if status:
            raise SystemExit(f"{command} failed:\n{errors.read()[-3000:]}")
        return Measurement(seconds, output.read(), driver, total)


def simulate(job: str, *overrides: str, ray: bool = False, memory: bool = False) -> Measurement:
    """A default run of the command, with its ledger, checkpoints, TensorBoard events and report."""
    options = [word for override in overrides for word in ("--set", override)] + ["--ray"] * ray
    with tempfile.TemporaryDirectory() as folder:
        scenario = HERE / "jobs" / f"{job}.yaml"
        return measure(
            FEDPRIV, "simulate", scenario, "--out", folder, "--json", *options, memory=memory
        )


def _gigabytes(process: int, file: str, field: str) -> float:
    try:
        lines = Path(f"/proc/{process}/{file}").read_text().splitlines()
    except OSError:
        return 0.0
    return sum(int(line.split()[1]) for line in lines if line.startswith(f"{field}:")) * 1024 / 1e9


def _tree(process: int) -> list[int]:
    try:
        files = list(Path(f"/proc/{process}/task").glob("*/children"))
        children = [int(child) for file in files for child in file.read_text().split()]
    except OSError:
        return []
    return [process, *(each for child in children for each in _tree(child))]
