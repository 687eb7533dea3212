"""A recording opens elsewhere and later, and says what it lacks."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import fedpriv
from fedpriv import InputError
from fedpriv.cli import app
from fedpriv.recording.saved.values import load_value, save_value
from fedpriv.usercode.reachable import reachable_source

STORED = Path(__file__).parent / "format_1"
SERVER = {"name": "membership", "observer": "server"}
PEER = {"name": "membership", "method": "trajectory", "observer": "participant"}
PUBLIC = {"name": "membership", "observer": "public"}
DP = {"dp_sgd": {"noise_multiplier": 2.0}}
MODEL = """
    from torch import nn

    def build(shape, classes):
        return nn.Linear(shape[0], classes)
    """


def test_the_stored_recording_gives_its_stored_scores(attack, tmp_path, trained):
    """Never write this folder again. Its data file is gone, and its control is stored too."""
    results = attack(shutil.copytree(STORED / "recording", tmp_path / "copy"))
    expected = json.loads((STORED / "scores.json").read_text())
    assert trained == []
    for each in results.attacks:
        assert [each.score, each.undefended] == pytest.approx(expected.pop(each.id), abs=0.002)
    assert not expected


def test_it_opens_once_moved_with_its_code_and_without_its_data(run, attack, small, tmp_path):
    home = tmp_path / "study"
    home.mkdir()
    (home / "model.py").write_text(MODEL.replace("\n    ", "\n"))
    start = run(small(model={"factory": f"{home}/model.py:build"})).folder / "model.safetensors"
    model = {"factory": f"{home}/model.py:build", "weights": str(start)}
    direct = run(small(model=model, attacks=[SERVER]), out=home / "run", record=True)
    moved = home.rename(tmp_path / "moved")
    for file in (start, Path(small()["data"]["path"])):
        file.unlink()
    later = attack(moved / "run", report=True)
    assert later.attacks == direct.attacks and (later.folder / "report.html").exists()

    elsewhere = (moved / "model.py").rename(tmp_path / "kept.py")
    with pytest.raises(InputError, match=r"holds no code.*--set model\.factory"):
        attack(moved / "run")
    given = {"model.factory": f"{elsewhere}:build"}
    assert attack(moved / "run", **given).attacks == direct.attacks
    elsewhere.write_text(elsewhere.read_text().replace("classes)\n", "classes).requires_grad_()\n"))
    with pytest.raises(InputError, match="is not the code that"):
        attack(moved / "run", **given)


def test_a_recording_of_objects_takes_the_same_objects(run, attack, small):
    def build(shape, classes):
        return torch.nn.Linear(shape[0], classes)

    direct = run(small(model={"factory": build}, attacks=[SERVER]), record=True)
    assert attack(direct, **{"model.factory": build}).attacks == direct.attacks
    with pytest.raises(InputError, match="is not the code that"):
        attack(direct, **{"model.factory": lambda shape, n: torch.nn.Linear(shape[0], n, False)})


def test_a_table_with_persons_groups_and_another_task_is_stored_whole(run, attack, tmp_path):
    rows = (f"{n % 7},{'abc'[n % 3]},p{n // 2},{n % 7 + n % 5 / 2}" for n in range(400))
    (tmp_path / "t.csv").write_text("\n".join(["dose,ward,who,y", *rows]))
    data = {"path": str(tmp_path / "t.csv"), "label": "y", "person": "who", "task": "regression"}
    attacks = [PUBLIC, {"name": "attribute", "observer": "public", "column": "ward"}]
    scenario = {"rounds": 1, "data": data, "model": {"name": "mlp", "hidden": [4]}}
    direct = run(scenario | {"attacks": attacks, "evaluation": {"groups": ["ward"]}}, record=True)
    (tmp_path / "t.csv").unlink()
    assert attack(direct).model_dump(exclude={"timing"}) == direct.model_dump(exclude={"timing"})


@pytest.mark.parametrize("levels", [255, 1000])
def test_images_come_back_to_the_last_bit(tmp_path, levels):
    images = np.random.default_rng(0).integers(levels + 1, size=(50, 1, 8, 8)) / np.float32(levels)
    images, path = images.astype(np.float32), tmp_path / "arrays"
    assert load_value(path, save_value(path, images, {}), {}).tobytes() == images.tobytes()
    assert (path.stat().st_size < images.nbytes / 3) == (levels == 255)


def test_a_task_that_cannot_be_stored_is_fitted_again(run, attack, small, code):
    source = """
        from dataclasses import dataclass
        from fedpriv.tasks import Classification

        @dataclass(frozen=True)
        class Odd(Classification):
            extra: object = range(3)
        """
    scenario = small(rounds=1, attacks=[PUBLIC])
    scenario["data"]["task"] = code("Odd", source)
    direct = run(scenario, record=True)
    assert attack(direct).attacks == direct.attacks


def test_each_damaged_file_is_named_and_resume_mends_it(run, attack, small):
    scenario = small(rounds=1, attacks=[SERVER, PEER], recording={"attackers": [3]})
    direct = run(scenario, record=True)
    files = [path for path in (direct.folder / "recording").rglob("*") if path.is_file()]
    assert len(files) == 8
    for path in files:
        whole = path.read_bytes()
        middle = len(whole) // 2
        path.write_bytes(whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :])
        with pytest.raises(InputError, match=f"{path} is damaged"):
            attack(direct)
        path.write_bytes(whole)
    (direct.folder / "recording/training/server").unlink()
    run(scenario, out=direct.folder, resume=True)
    assert attack(direct).attacks == direct.attacks


def test_another_runs_training_is_refused_and_resume_mends_it(run, attack, small):
    scenario = small(rounds=1, attacks=[SERVER])
    own, other = (run(scenario | keys, record=True) for keys in ({}, {"privacy": DP}))
    training = own.folder / "recording/training"
    shutil.rmtree(training)
    shutil.copytree(other.folder / "recording/training", training)
    with pytest.raises(InputError, match=f"{training} is from another run"):
        attack(own)
    run(scenario, out=own.folder, resume=True)
    assert attack(own).attacks == own.attacks


def test_another_runs_control_is_not_used(run, attack, small, caplog):
    scenario = small(rounds=1, privacy=DP, attacks=[PUBLIC])
    own, other = (run(scenario | {"seed": seed}, record=True) for seed in (0, 1))
    (mine,), (theirs,) = (list(each.folder.glob("recording/control-*")) for each in (own, other))
    shutil.rmtree(mine)
    shutil.copytree(theirs, mine)
    assert attack(own).attacks == own.attacks
    assert "is from another run" in caplog.text


def test_a_later_format_is_refused(attack, tmp_path):
    index = shutil.copytree(STORED / "recording", tmp_path / "copy") / "index.json"
    index.write_text(index.read_text().replace('"format": 1', '"format": 2', 1))
    with pytest.raises(InputError, match=r"format 2.*Upgrade"):
        attack(index.parent)


@pytest.mark.parametrize(
    ("kept", "asked", "message"),
    [
        ({"observers": ["participant"]}, SERVER, "server's view.*recording.observers"),
        ({"attackers": [1]}, PEER, "view of client 3.*recording.attackers"),
        ({"victims": [1]}, SERVER, "uploads of client 0.*recording.victims"),
        ({"rounds": 2}, SERVER, "round 3.*recording.rounds"),
    ],
)
def test_what_was_not_recorded_is_an_error(run, attack, small, kept, asked, message):
    recorded = run(small(recording=kept), record=True)
    with pytest.raises(InputError, match=f"attacks.0: .* needs .*{message}"):
        attack(recorded, [asked])


def test_a_narrow_recording_serves_what_it_kept(run, attack, small):
    own = {**SERVER, "victim": 2, "id": "own"}
    kept = {"victims": [1], "attackers": [0], "rounds": 2}
    recorded = run(small(rounds=24, recording=kept, attacks=[own]), record=True)
    assert (recorded.folder / "recording/training/window-sums").exists()
    leakage = {"name": "gradient_leakage", "victim": 1, "rounds": 2, "observer": "server"}
    attacks = [own, PUBLIC, leakage | {"method": "analytic"}]
    assert attack(recorded, attacks).attacks == run(small(rounds=24, attacks=attacks)).attacks


def test_the_training_cannot_be_changed_and_an_unrecorded_run_says_so(run, attack, small):
    recorded = run(small(), record=True)
    for key, value in {"rounds": 5, "privacy": DP, "recording.rounds": 1, "seed": 1}.items():
        with pytest.raises(InputError, match=f"--set {key}.*trained already"):
            attack(recorded, **{key: value})
    plain = run(small(recording={"rounds": 1}))
    with pytest.raises(InputError, match=r"holds no recording.*--record"):
        attack(plain)


def test_open_sizes_hold_back_records_for_later_attacks(run, attack, small):
    scenario = small(partition={"clients": 2}, rounds=1)
    scenario["data"]["test_fraction"] = 0.05
    recorded, plain = run(scenario, record=True), run(scenario)
    assert recorded.privacy.clients[0].records < plain.privacy.clients[0].records
    assert attack(recorded, [SERVER]).attacks[0].metrics["members"] > 100


def test_a_control_is_announced_trained_once_and_kept(run, attack, small, trained):
    recorded = run(small(privacy=DP), record=True)
    first, second = attack(recorded, [PUBLIC]), attack(recorded, [SERVER, PEER])
    assert trained == ["training", "control"]
    assert "has to train again" in first.warnings[-1] and second.warnings == recorded.warnings
    assert any(each.undefended is not None for each in second.attacks)


def test_an_active_attack_says_that_it_trains_again(run, attack, small, caplog):
    audit = {"name": "audit", "observer": "server", "canaries": 20}
    direct = run(small(privacy=DP, rounds=1, attacks=[audit]), record=True)
    later = attack(direct)
    assert later.attacks == direct.attacks
    assert "has to train again" in later.warnings[-1] and "has to train again" in caplog.text


def test_the_commands_record_attack_and_apply_limits(small, tmp_path):
    source, out = tmp_path / "s.yaml", tmp_path / "run"
    source.write_text(json.dumps(small(rounds=1)))

    def invoke(*words):
        return CliRunner().invoke(app, [*map(str, words), "--workers", "1"])

    assert "holds private data" in invoke("simulate", source, "--record", "--out", out).stdout
    attacks = "attacks=[{name: membership, observer: public}]"
    limit = "limits.min_accuracy=1"
    done = invoke(
        "attack", out, "--set", attacks, "--set", limit, "--out", tmp_path / "a", "--json"
    )
    assert done.exit_code == 3
    assert json.loads(done.stdout) == json.loads(fedpriv.load_results(tmp_path / "a").to_json())
    assert invoke("attack", out, "--out", out).exit_code == 2


def test_only_what_a_name_uses_counts_as_its_code():
    source = b"import a, b\nK = 1\ndef helper(): return a\ndef build(): return helper()\n"
    same = reachable_source(source, "build")
    assert reachable_source(source + b"import c\nclass Attack: x = b\n# note\n", "build") == same
    for changed in (
        source.replace(b"return a", b"return b"),
        source.replace(b"K = 1", b"K = 2"),
        source + b"@register\ndef hook(): pass\n",
    ):
        assert reachable_source(changed, "build") != same
    indirect = source + b"build = globals()['x' + 'y']\ndef xy(): return 1\n"
    assert "def xy" in reachable_source(indirect, "build")
