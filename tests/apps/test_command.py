"""The command, its files, and apps that go wrong."""

import json

import numpy as np
import pytest
from cases import after_training, reference
from small_apps import OPACUS, PLAIN, PROJECT, write_app
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from typer.testing import CliRunner

from fedpriv import InputError, RunError
from fedpriv.apps.project import read_project
from fedpriv.apps.watching.changes import change_stored
from fedpriv.apps.watching.observations import Change
from fedpriv.apps.watching.sources import Arrays
from fedpriv.cli import app

MEMORISES = (
    (
        "nn.Linear(12, 8), nn.ReLU(), nn.Linear(8, 3)",
        "nn.Linear(200, 32), nn.ReLU(), nn.Linear(32, 3)",
    ),
    (
        "torch.randn(records, 12, generator=own) + y[:, None] / 2",
        "torch.randn(records, 200, generator=own)",
    ),
)
NO_VALIDATION = "strategies.FedAvg()", "strategies.FedAvg(fraction_evaluate=0.0)"


def run(*words):
    return CliRunner().invoke(app, list(map(str, words)))


def test_the_command_gates_on_the_claim_and_writes_its_files(tmp_path):
    name = ('name = "small"', 'name = "<b>small</b>"')
    folder, out = write_app(tmp_path / "app", OPACUS, name, legacy=True), tmp_path / "out"
    before = sorted(folder.rglob("*"))
    flags = ["--run-config", "rounds=1", "--nodes", 2, "--workers", 1, "--out", out, "--json"]
    done = run("audit", folder, "--claim", 1.8, "--no-attacks", *flags)
    assert done.exit_code == 0, done.output
    printed = json.loads(done.stdout)
    assert printed == json.loads((out / "audit.json").read_text())
    assert (printed["claim"], printed["basis"]) == ("upheld", "observed")
    for node in printed["privacy"]["clients"]:
        assert node["steps"] == 6
        assert node["epsilon"] == pytest.approx(reference(1.5, 6, 1 / 6), rel=0.005)
    page = (out / "report.html").read_text()
    assert "&lt;b&gt;small" in page and "no proof of the code" in page and "is proved" not in page
    assert (
        "observed/record/server"
        in EventAccumulator(str(out / "tensorboard")).Reload().Tags()["scalars"]
    )
    assert sorted(folder.rglob("*")) == before and not list(out.glob("scratch*"))
    assert run("report", out, "--shareable").exit_code == 0
    assert str(folder) not in (out / "report-shareable.html").read_text()
    assert "already holds" in run("audit", folder, *flags).output


def test_an_app_without_dp_exits_3_and_gets_its_leak_measured(tmp_path):
    folder = write_app(tmp_path / "app", PLAIN, *MEMORISES)
    done = run("audit", folder, "--out", tmp_path / "out", "--workers", 1, "--json")
    printed = json.loads(done.stdout)
    assert (done.exit_code, printed["claim"]) == (3, "unverified")
    attack = next(each for each in printed["attacks"] if each["id"] == "membership-server")
    assert attack["verdict"] == "leaks" and attack["score"] > 0.8


@pytest.mark.statistical
def test_blank_records_are_the_non_members_where_a_node_validates_on_none(audited):
    results = audited(PLAIN, *MEMORISES, NO_VALIDATION, attacks=True)
    attack = results.attacks[0]
    assert attack.verdict == "leaks" and "are blank" in attack.notes[0]


@pytest.mark.statistical
@pytest.mark.parametrize("edits", [(), (NO_VALIDATION,)], ids=["validation", "blank"])
def test_attacks_score_chance_where_the_update_ignores_the_records(audited, edits):
    ignores = after_training(
        "for each in model.parameters(): each.data += torch.rand_like(each) - 0.5"
    )
    still = ("lr=0.3", "lr=0.0")
    results = audited(
        PLAIN, *MEMORISES, still, ignores, *edits, attacks=True, run_config="records=600"
    )
    scores = [each.score for each in results.attacks if each.name == "membership"]
    assert len(scores) == 3 and np.abs(np.array(scores) - 0.5).max() < 0.1


@pytest.mark.statistical
def test_the_control_is_the_same_app_without_its_noise(audited):
    loud = ("noise_multiplier=1.5", "noise_multiplier=30")
    attack = audited(OPACUS, *MEMORISES, loud, attacks=True).attacks[0]
    assert attack.score < 0.62 and attack.undefended > 0.8 and attack.bound < 0.52


@pytest.mark.parametrize(
    ("edit", "options", "error", "words"),
    [
        (
            after_training("1 / 0"),
            {},
            RunError,
            r"node \d, round 1.* at small/training.py:14: Zero",
        ),
        (after_training("raise SystemExit(0)"), {}, RunError, r"sys.exit\(0\)"),
        (after_training("__import__('os')._exit(0)"), {}, RunError, "ended its process"),
        (
            after_training("import absent_module"),
            {},
            InputError,
            "needs the module 'absent_module'",
        ),
        (("small.client_app:app", "small.client:app"), {}, InputError, "no module 'small.client'"),
        (("small.server_app:app", "small.server_app:main"), {}, InputError, "is no ServerApp"),
        (("    strategy.start(", "    print("), {}, RunError, "nothing to audit"),
        (("mods=[]", "mods=[]"), {"data": "small.task:absent"}, InputError, "no function 'absent'"),
        (("mods=[]", "mods=[]"), {"legacy": True, "nodes": 1}, InputError, "waits for 2 nodes"),
        pytest.param(
            ("mods=[]", "mods=[]"),
            {"nodes": 1},
            InputError,
            "waits for more nodes",
            marks=pytest.mark.statistical,
        ),
        pytest.param(
            after_training("while True: pass"),
            {"timeout": 8},
            RunError,
            "hangs.* at small/training.py:14",
            marks=pytest.mark.statistical,
        ),
    ],
)
def test_an_app_that_goes_wrong_gets_a_clear_message(audited, edit, options, error, words):
    with pytest.raises(error, match=words):
        audited(PLAIN, edit, **options)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--run-config", "round=3"], "Did you mean 'rounds'"),
        (["--run-config", "rounds"], "KEY=VALUE"),
        (["--nodes", 10**6], "limit of 10,000"),
        (["--claim", "nan"], "--claim"),
        (["--delta", 1], "--delta"),
        (["--unit", "person"], "whose a record is"),
        (["--clip-norm", 1], "Give all three"),
        (["--data", "task.py"], "module:function"),
    ],
)
def test_bad_flags_are_refused_before_the_app_runs(tmp_path, flags, words):
    done = run("audit", write_app(tmp_path / "app", PLAIN), "--out", tmp_path / "out", *flags)
    assert done.exit_code == 2 and words in done.output and not (tmp_path / "out").exists()


@pytest.mark.parametrize("command", ["init", "check", "simulate"])
def test_other_commands_point_to_the_audit(tmp_path, command):
    done = run(command, write_app(tmp_path / "app", PLAIN))
    assert done.exit_code == 2 and f"fedpriv audit {tmp_path / 'app'}" in done.output


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_project_file_is_read_as_editors_save_it(tmp_path, encoding):
    (tmp_path / "pyproject.toml").write_text(PROJECT, encoding, newline="\r\n")
    project = read_project(tmp_path, run_config="rounds=5")
    assert (project.nodes, project.run_config) == (2, {"rounds": 5, "records": 120})


def test_changing_records_never_writes_to_a_mapped_file(tmp_path):
    np.save(tmp_path / "x.npy", np.ones((5, 3)))
    labels, mapped = np.arange(5) % 2, np.load(tmp_path / "x.npy", mmap_mode="r+")
    change_stored(Arrays([np.asarray(mapped), labels]), 5, {Change(scale=9): np.arange(5)})
    assert (mapped == 1).all() and labels.tolist() == [1, 0, 1, 0, 1]
