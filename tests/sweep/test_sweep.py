import csv
import json
import os
import re
import signal
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata
from typer.testing import CliRunner

import fedpriv
from fedpriv.cli import app
from fedpriv.experiments.sweep.running import sweep

NOISE = "privacy.dp_sgd.noise_multiplier"
COMMAND = [sys.executable, "-c", "from fedpriv.cli import main; main()", "sweep"]


def write_scenario(folder, **changes):
    random = np.random.default_rng(0)
    y = np.arange(500) % 3
    x = random.normal(size=(3, 8))[y] + random.normal(size=(500, 8))
    np.savez(folder / "Zanzibar.npz", x=x.astype(np.float32), y=y)
    scenario = {
        "rounds": 2,
        "data": {"path": "Zanzibar.npz"},
        "model": {"name": "logistic"},
        "training": {"learning_rate": 0.5},
        "privacy": {"accountant": "rdp"},
    }
    (folder / "study.yaml").write_text(json.dumps(scenario | changes))
    return folder / "study.yaml"


def rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def invoke(*words):
    return CliRunner().invoke(app, list(map(str, words)))


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob("*/results.json")}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    attacks = [{"name": "membership", "method": "loss", "id": "m"}]
    grid = {
        "seeds": [0, 1],
        "grid": {NOISE: [1, 8]},
        "variants": {"=dp<b>": {"data.path": "Zanzibar.npz"}},
    }
    source = write_scenario(folder, attacks=attacks, sweep=grid)
    done = invoke("sweep", source, "--out", folder / "out", "--workers", 2)
    assert done.exit_code == 0, done.output
    return source, folder / "out", done.stdout


def test_a_row_equals_that_run_made_alone_and_its_loss_is_against_no_privacy(study, run):
    source, out, _ = study
    row = rows(out / "sweep.csv")[3]
    assert (row["variant"], row[NOISE], row["seed"]) == ("'=dp<b>", "8", "1")
    alone, bare = run(source, overrides={NOISE: 8, "seed": 1}), run(source, overrides=["seed=1"])
    assert row["weights_sha256"] == alone.weights_sha256
    assert float(row["m.score"]) == alone.attacks[0].score
    assert float(row["m.advantage"]) == alone.attacks[0].metrics["advantage"]
    assert (
        float(row["epsilon.record.server"]) == alone.privacy.guarantee("record", "server").epsilon
    )
    assert row["epsilon.participant.server"] == ""
    assert float(row["accuracy_loss"]) == 1 - alone.accuracy / bare.accuracy
    # The attack holds records back, so only a baseline with the same split has these weights.
    baselines = [fedpriv.load_results(path) for path in (out / "baselines").iterdir()]
    assert len(baselines) == 2 and not any(each.attacks for each in baselines)
    assert bare.weights_sha256 in [each.weights_sha256 for each in baselines]


def test_the_summary_has_students_interval_over_seeds(study):
    each, summary = rows(study[1] / "sweep.csv"), rows(study[1] / "summary.csv")
    values = [float(row["accuracy_loss"]) for row in each[2:]]
    low, high = stats.t.interval(0.95, 1, np.mean(values), stats.sem(values))
    assert [row["seeds"] for row in summary] == ["2", "2"]
    assert float(summary[1]["accuracy_loss_low"]) == pytest.approx(low)
    assert float(summary[1]["accuracy_loss_high"]) == pytest.approx(min(high, 1))
    assert float(summary[1]["m.score_low"]) < float(summary[1]["m.score"])


def test_the_report_and_hparams_compare_the_runs(study):
    _, out, printed = study
    html = (out / "report.html").read_text(encoding="utf-8")
    figures = ["utility-record", "accuracy-loss-record", "m-epsilon", "m-advantage", "m-accuracy"]
    assert re.findall(r'download="(.*?)\.svg"', html) == figures
    assert "=dp&lt;b&gt;, noise_multiplier=8" in html and "dp<b>" not in html
    assert all((out / link).is_file() for link in re.findall(r'href="(\./.*?)"', html))
    assert "4 runs in 2 settings" in printed
    row = rows(out / "sweep.csv")[3]
    events = EventAccumulator(str(out / "tensorboard" / row["run"])).Reload()
    content = events.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    assert metadata.parse_session_start_info_plugin_data(content).hparams[NOISE].number_value == 8
    assert events.Scalars("final/m.score")[0].value == pytest.approx(float(row["m.score"]))


def test_report_rebuilds_a_sweep_and_shares_no_names(study):
    out = study[1]
    before = {name: (out / name).read_bytes() for name in ("report.html", "sweep.csv")}
    for name in before:
        (out / name).unlink()
    assert invoke("report", out).exit_code == invoke("report", out, "--shareable").exit_code == 0
    assert before == {name: (out / name).read_bytes() for name in before}
    assert b"Zanzibar" in before["report.html"]
    assert b"Zanzibar" not in (out / "report-shareable.html").read_bytes()
    assert invoke("report", out / "nowhere").exit_code == 2


def test_a_folder_is_never_overwritten_nor_resumed_with_other_inputs(study):
    source, out, _ = study
    before = stamps(out)
    again = invoke("sweep", source, "--out", out)
    changed = invoke("sweep", source, "--out", out, "--resume", "--set", "rounds=3")
    assert again.exit_code == 2 and "already holds a sweep" in again.stderr
    assert changed.exit_code == 2 and "rounds was 2 and is now 3" in changed.stderr
    assert stamps(out) == before


def test_every_run_is_checked_before_any_starts(tmp_path):
    source = write_scenario(tmp_path, sweep={"grid": {"model.name": ["logistic", "logistik"]}})
    done = invoke("sweep", source, "--out", tmp_path / "out")
    assert done.exit_code == 2
    assert re.search(r"study\.yaml: .*model\.name=logistik.*'logistic'", done.stderr)
    assert not (tmp_path / "out").exists()


DEFENCES = """
import os, signal

def make(fault):
    def transform(update):
        if update.abs().max() < 0.1:  # the trial before training, which must pass
            return update
        if fault == "raise":
            raise ArithmeticError("out of luck")
        if fault == "die":
            os._exit(9)
        if fault == "kill" and "KILL_THE_SWEEP" in os.environ:
            os.kill(os.getpid(), signal.SIGKILL)
        return update * 0.5
    return transform
"""


def with_fault(fault):
    return {"privacy.transform": {"factory": "defences.py:make", "options": {"fault": fault}}}


def test_a_run_that_fails_or_kills_its_worker_loses_no_other(tmp_path):
    (tmp_path / "defences.py").write_text(DEFENCES)
    variants = {fault: with_fault(fault) for fault in ("raise", "die", "fine")} | {"none": {}}
    source = write_scenario(tmp_path, sweep={"variants": variants})
    done = invoke("sweep", source, "--out", tmp_path / "out", "--workers", 2)
    table = rows(tmp_path / "out" / "sweep.csv")
    assert done.exit_code == 1 and "out of luck" in done.stderr
    assert [row["status"] for row in table] == ["failed", "failed", "done", "done"]
    assert "worker died" in table[1]["error"] and table[1]["accuracy"] == ""
    assert table[2]["baseline_accuracy"] == table[3]["accuracy"]
    assert not (tmp_path / "out" / "baselines").exists()
    assert "2 of 4 runs failed" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")


def test_a_killed_sweep_resumes_without_repeats_and_equals_its_runs_made_alone(tmp_path, run):
    (tmp_path / "defences.py").write_text(DEFENCES)
    variants = {
        "none": {},
        "fine": with_fault("fine"),
        "kill": with_fault("kill"),
        "dp": {NOISE: 1},
    }
    source, out = write_scenario(tmp_path, sweep={"variants": variants}), tmp_path / "out"
    words = [*COMMAND, source, "--out", out, "--workers", "1"]
    killed = subprocess.run(words, env=os.environ | {"KILL_THE_SWEEP": "1"}, capture_output=True)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    finished = stamps(out)
    assert len(finished) == 2
    assert invoke("report", out).exit_code == 0
    assert [row["status"] for row in rows(out / "sweep.csv")] == 2 * ["done"] + 2 * ["unfinished"]

    assert sweep(source, out=out, resume=True, workers=1).passed
    assert finished.items() < stamps(out).items()
    for row, overrides in zip(rows(out / "sweep.csv"), variants.values(), strict=True):
        alone = run(source, overrides=overrides)
        assert (row["weights_sha256"], float(row["accuracy"])) == (
            alone.weights_sha256,
            alone.accuracy,
        )


def test_a_resumed_sweep_may_gain_seeds_and_a_failed_limit_exits_3(tmp_path):
    source = write_scenario(tmp_path, sweep={"seeds": [0]}, limits={"epsilon": {"record": 8}})
    out = tmp_path / "out"
    assert invoke("sweep", source, "--out", out, "--workers", 1).exit_code == 3
    first = stamps(out)
    results = sweep(source, overrides=["sweep.seeds=[0, 1]"], out=out, resume=True, workers=1)
    assert first.items() < stamps(out).items()
    assert not results.failed and not results.passed


@pytest.mark.runtime
def test_ray_gives_the_same_rows_and_files(study, tmp_path):
    source, out, _ = study
    words = [*COMMAND, source, "--out", tmp_path, "--ray", "--set", "sweep.seeds=[1]"]
    done = subprocess.run(words, env=os.environ | {"FEDPRIV_WORKERS": "1"}, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    on_ray = rows(tmp_path / "sweep.csv")
    assert on_ray == rows(out / "sweep.csv")[1::2]
    for name in ("attacks/m/scores.csv", "model.safetensors", "scenario.yaml"):
        assert (tmp_path / on_ray[0]["run"] / name).read_bytes() == (
            out / on_ray[0]["run"] / name
        ).read_bytes()
