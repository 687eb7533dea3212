"""Whichever file of a run is damaged, a resume ends as an unbroken run does, or names the file."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import fedpriv
from fedpriv import InputError
from fedpriv.experiments import simulation
from fedpriv.federation.server import Server
from fedpriv.judge.attacks.prepared import PreparedAttack

FORMAT_1 = Path(__file__).parent / "format_1"
QUIET = {"workers": 1, "report": False}


def flip_a_bit(content, stream):
    place = stream.choice([i for i, byte in enumerate(content) if byte in b"2345678"])
    return content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]


def zero_a_block(content, stream):
    first, last = len(content) // 3, 2 * len(content) // 3
    return content[:first] + bytes(last - first) + content[last:]


DAMAGE = {
    "bit": flip_a_bit,
    "zeros": zero_a_block,
    "cut": lambda content, stream: content[: stream.randrange(len(content) // 3)],
}


def interrupt(*_):
    raise KeyboardInterrupt


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """A run that has every kind of file: once finished, and once stopped before its results."""
    root, generator = tmp_path_factory.mktemp("stored"), np.random.default_rng(0)
    y = np.arange(300) % 2
    np.savez(root / "data.npz", x=generator.normal(y[:, None], size=(300, 6)), y=y)
    scenario = {
        "rounds": 10,
        "evaluate_every": 10,
        "data": {"path": str(root / "data.npz")},
        "partition": {"clients": 2, "records_per_client": 40},
        "model": {"name": "mlp", "hidden": [8]},
        "training": {"steps": 1},
        "strategy": {"name": "dssgd", "download_fraction": 0.5},
        "attacks": [
            {"name": "membership", "id": "server", "observer": "server"},
            {"name": "membership", "id": "peer", "observer": "participant"},
        ],
    }
    results = fedpriv.simulate(scenario, out=root / "finished", **QUIET)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(simulation, "_conclude", interrupt)
        fedpriv.simulate(scenario, out=root / "stopped", **QUIET)
    return scenario, root, results


@pytest.fixture
def done(monkeypatch):
    """The rounds that get trained, and the attacks that get played."""
    train_round, play, found = Server._train_round, PreparedAttack.play, []
    monkeypatch.setattr(
        Server, "_train_round", lambda *given: (found.append(given[-1]), train_round(*given))
    )
    monkeypatch.setattr(
        PreparedAttack, "play", lambda it, runs: found.append(it.loaded.id) or play(it, runs)
    )
    return found


def outputs(folder):
    paths = [folder / "model.safetensors", folder / "scenario.yaml", *folder.glob("attacks/*/*")]
    return {path.relative_to(folder): path.read_bytes() for path in paths}


def damage(path, kind):
    path.write_bytes(DAMAGE[kind](path.read_bytes(), random.Random(path.name)))


TRAINING = list(range(1, 11))
FILES = {
    "stopped/checkpoint/state.safetensors": TRAINING,
    "stopped/checkpoint/tapes/window-sums": TRAINING,
    "stopped/checkpoint/tapes/participant-1": TRAINING,
    "stopped/checkpoint/clients/1.10": TRAINING,
    "stopped/checkpoint/attacks/peer.json": ["peer"],
    "stopped/checkpoint/checksums/attack-peer.json": ["peer"],
    "stopped/attacks/server/scores.csv": ["server"],
    "finished/results.json": TRAINING,
    "finished/model.safetensors": TRAINING,
    "finished/attacks/server/scores.csv": [*TRAINING, "server"],
    "finished/scenario.yaml": [],
}


@pytest.mark.parametrize("kind", DAMAGE)
@pytest.mark.parametrize("name", FILES)
def test_what_is_damaged_is_named_and_done_again(stored, tmp_path, caplog, done, name, kind):
    (scenario, root, unbroken), (state, _, file) = stored, name.partition("/")
    out = shutil.copytree(root / state, tmp_path / "run")
    damage(out / file, kind)
    resumed = fedpriv.simulate(scenario, out=out, resume=True, **QUIET)
    assert resumed.model_dump(exclude={"timing"}) == unbroken.model_dump(exclude={"timing"})
    assert outputs(out) == outputs(unbroken.folder)
    assert done == FILES[name]
    # A wrong checksum cannot be told from a wrong file.
    assert ("peer" if "checksums" in file else str(out / file)) in caplog.text


@pytest.mark.parametrize("state", ["stopped", "finished"])
def test_an_undamaged_run_redoes_nothing(stored, tmp_path, caplog, done, state):
    scenario, root, _ = stored
    out = shutil.copytree(root / state, tmp_path / "run")
    fedpriv.simulate(scenario, out=out, resume=True, **QUIET)
    assert (done, caplog.text) == ([], "")


@pytest.mark.parametrize("kind", [*DAMAGE, "deleted"])
def test_damaged_inputs_are_refused(stored, tmp_path, kind):
    scenario, root, _ = stored
    path = shutil.copytree(root / "stopped", tmp_path / "run") / "checkpoint" / "inputs.json"
    path.unlink() if kind == "deleted" else damage(path, kind)
    with pytest.raises(InputError, match=r"inputs\.json is (damaged|gone).*start afresh"):
        fedpriv.simulate(scenario, out=tmp_path / "run", resume=True, **QUIET)


def test_another_runs_state_is_not_taken(run, small, caplog):
    mine, other = run(small()), run(small(seed=1))
    shutil.copy(other.folder / "checkpoint" / "state.safetensors", mine.folder / "checkpoint")
    (mine.folder / "results.json").unlink()
    assert run(small(), out=mine.folder, resume=True).weights_sha256 == mine.weights_sha256
    assert "belongs to another run" in caplog.text


def test_an_attack_that_now_watches_more_gets_it(run, small, tmp_path, monkeypatch, caplog):
    scenario = small(rounds=4, attacks=[{"name": "membership", "observer": "server"}])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("fedpriv_attacks.membership.WINDOWS", 1)
        patch.setattr(PreparedAttack, "play", interrupt)
        run(scenario, out=tmp_path / "out")
    assert run(scenario, out=tmp_path / "out", resume=True).attacks == run(scenario).attacks
    assert "other sightings" in caplog.text


def test_a_sweep_redoes_its_damaged_runs_and_baselines(small, tmp_path, done):
    scenario = small(
        rounds=1,
        privacy={"client_dp": {"noise_multiplier": 1.0, "clip_norm": 0.1}},
        sweep={"grid": {"privacy.client_dp.noise_multiplier": [1.0, 2.0]}},
    )
    first = fedpriv.sweep(scenario, out=tmp_path / "out", workers=1)
    entry = first.runs[0].entry
    for name in (entry.folder, entry.baseline):
        path = first.folder / name / "results.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | {"accuracy": 0.999}))
        (path.parent / "checkpoint" / "state.safetensors").write_bytes(b"")
    done.clear()
    second = fedpriv.sweep(scenario, out=first.folder, resume=True, workers=1)
    assert done == [1, 1]
    assert [(run.results.accuracy, run.baseline_accuracy) for run in second.runs] == [
        (run.results.accuracy, run.baseline_accuracy) for run in first.runs
    ]


@pytest.mark.parametrize("file", ["state.safetensors", "tapes/server", "clients/0.2"])
def test_a_cut_file_without_a_checksum_is_noticed(run, tmp_path, caplog, done, file):
    out = shutil.copytree(FORMAT_1 / "interrupted_with_uploads", tmp_path / "run")
    damage(out / "checkpoint" / file, "cut")
    run(out / "scenario.yaml", out=out, resume=True)
    assert done[:3] == [1, 2, 3]
    assert f"{file} is damaged" in caplog.text


def test_a_checkpoint_without_checksums_says_so_and_names_what_it_lacks(run, tmp_path, caplog):
    out = shutil.copytree(FORMAT_1 / "interrupted", tmp_path / "run")
    arrays = safetensors.numpy.load_file(path := out / "checkpoint" / "state.safetensors")
    text = arrays["state"].tobytes().replace(b'"ledger"', b'"ledges"')
    safetensors.numpy.save_file(arrays | {"state": np.frombuffer(text, np.uint8)}, path)
    with pytest.raises(InputError, match=r"state\.safetensors is damaged.*Delete it"):
        run(out / "scenario.yaml", out=out, resume=True)
    assert "without checksums" in caplog.text
