"""`--resume` and sweeps train only what they must, and give the results of separate runs."""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import fedpriv
from fedpriv import InputError, RunError
from fedpriv.federation.server import Server
from fedpriv.recording.checkpoint import _checksum_of
from fedpriv.threat import reference

SERVER = {"name": "membership", "observer": "server"}
PEER = {"name": "membership", "method": "trajectory", "observer": "participant", "id": "peer"}
PUBLIC = {"name": "membership", "observer": "public", "id": "public"}
STUDY = """
    import numpy as np
    from torch import nn
    from fedpriv.threat import Attack, Watch
    from fedpriv.threat.membership import MembershipGuess, MembershipQuestion, margins

    def build(shape, classes):
        return nn.Linear(shape[0], classes)

    class Mine(Attack):
        def question(self):
            return MembershipQuestion(watch=Watch(uploads="victim"))

        def guess(self, view, challenge):
            view.network.load(view.initial + view.sightings[-1].vector.dense())
            return MembershipGuess(scores=margins(view.network, challenge.candidatse))
    """


def same(first, second):
    return first.model_dump(exclude={"timing"}) == second.model_dump(exclude={"timing"})


@pytest.fixture
def rounds(monkeypatch):
    """The rounds that get trained. A number in `rounds.stop` interrupts that round, once."""
    monkeypatch.setenv("FEDPRIV_CHECKPOINT_SECONDS", "0")
    train_round, found = Server._train_round, type("Rounds", (list,), {"stop": None})()

    def watched(server, grid, number):
        if number == found.stop:
            found.stop = None
            raise KeyboardInterrupt
        found.append(number)
        train_round(server, grid, number)

    monkeypatch.setattr(Server, "_train_round", watched)
    return found


def test_a_typo_in_an_attack_loses_no_training(run, small, code, tmp_path, rounds):
    mine = code("Mine", STUDY)
    file = Path(mine.rpartition(":")[0])
    attacks = [{"factory": mine, "observer": "server"}, PEER]
    scenario, out = small(model={"factory": f"{file}:build"}, attacks=attacks), tmp_path / "out"
    with pytest.raises(RunError, match=r"candidatse.*training is kept"):
        run(scenario, out=out)
    file.write_text(file.read_text().replace("candidatse", "candidates"))
    rounds.clear()
    resumed = run(scenario, out=out, resume=True)
    assert rounds == [] and same(resumed, run(scenario))

    file.write_text(file.read_text().replace("scores=", "scores=-"))
    assert run(scenario, out=out, resume=True).attacks[0].score == pytest.approx(
        1 - resumed.attacks[0].score
    )
    file.write_text(file.read_text().replace("classes)\n", "classes, bias=False)\n"))
    with pytest.raises(InputError, match=r"mine\.py has changed"):
        run(scenario, out=out, resume=True)


@pytest.mark.parametrize(
    ("record", "attacks", "again"),
    [
        (False, [PUBLIC, SERVER], []),
        (False, [SERVER, PEER], [1, 2, 3]),
        (False, [{**SERVER, "victim": 1}], [1, 2, 3]),
        (True, [{**SERVER, "victim": 1}, PEER], []),
    ],
)
def test_a_finished_run_takes_other_attacks(run, small, rounds, record, attacks, again):
    strategy = {"name": "dssgd", "download_fraction": 0.5}
    out = run(small(attacks=[SERVER], strategy=strategy), record=record).folder
    changed = small(attacks=attacks, strategy=strategy, limits={"min_accuracy": 0.1})
    rounds.clear()
    resumed = run(changed, out=out, resume=True)
    assert rounds == again and same(resumed, run(changed))
    assert len(fedpriv.load_scenario(out / "scenario.yaml").attacks) == len(attacks)
    assert run(changed, out=out, resume=True) == resumed


@pytest.mark.parametrize(("victim", "again"), [(0, [3]), (1, [1, 2, 3])])
def test_an_interrupted_run_goes_on_if_it_saw_enough(run, small, tmp_path, rounds, victim, again):
    leakage = {"name": "gradient_leakage", "observer": "server", "method": "analytic"}
    rounds.stop = 3
    with pytest.raises(KeyboardInterrupt):
        run(small(attacks=[leakage]), out=tmp_path / "out")
    changed = small(attacks=[{**SERVER, "victim": victim}])
    rounds.clear()
    resumed = run(changed, out=tmp_path / "out", resume=True)
    assert rounds == again and same(resumed, run(changed))


def test_an_interrupted_recording_goes_on_without_the_flag(run, attack, small, tmp_path, rounds):
    rounds.stop = 3
    with pytest.raises(KeyboardInterrupt):
        run(small(), out=tmp_path / "out", record=True)
    resumed = run(small(), out=tmp_path / "out", resume=True)
    later = attack(resumed, [SERVER, PEER])
    assert rounds == [1, 2, 3] and later.attacks == run(small(attacks=[SERVER, PEER])).attacks


def test_attacks_that_need_another_split_are_refused(run, small):
    scenario = small(partition={"clients": 2}, rounds=1)
    scenario["data"]["test_fraction"] = 0.05
    with pytest.raises(InputError, match=r"hold back other records.*records_per_client"):
        run(scenario | {"attacks": [PUBLIC]}, out=run(scenario).folder, resume=True)
    first = run(scenario | {"attacks": [PUBLIC]})
    fewer = run(scenario, out=first.folder, resume=True)
    assert (fewer.weights_sha256, fewer.attacks) == (first.weights_sha256, [])
    assert (
        "keeps that split" in fewer.warnings[-1] and not (first.folder / "attacks/public").exists()
    )


@pytest.mark.parametrize(("rate", "again"), [("0.1 / server_round", [1, 2, 3]), (None, [3])])
def test_rounds_from_before_strategies_were_tried_are_not_mixed_in(
    run, small, code, tmp_path, rounds, rate, again
):
    source = f"""
        from flwr.serverapp.strategy import FedAvg

        class Decaying(FedAvg):
            def configure_train(self, server_round, arrays, config, grid):
                {f'config["lr"] = {rate}' if rate else "pass"}
                return super().configure_train(server_round, arrays, config, grid)
        """
    scenario, out = small(strategy={"factory": code("Decaying", source)}), tmp_path / "out"
    rounds.stop = 3
    with pytest.raises(KeyboardInterrupt):
        run(scenario, out=out)
    arrays = safetensors.numpy.load_file(path := out / "checkpoint/state.safetensors")
    state = json.loads(arrays["state"].tobytes())
    del state["strategy"]["fedpriv.kept"], state["strategy_tried"], arrays["checksum"]
    arrays["state"] = np.frombuffer(json.dumps(state).encode(), dtype=np.uint8)
    safetensors.numpy.save_file({**arrays, "checksum": np.array([_checksum_of(arrays)])}, path)
    rounds.clear()
    resumed = run(scenario, out=out, resume=True)
    assert rounds == again and same(resumed, run(scenario))


@pytest.mark.statistical
@pytest.mark.parametrize("workers", [1, 2])
def test_a_sweep_shares_trainings_reference_models_and_controls(
    run, small, tmp_path, trained, monkeypatch, workers
):
    rmia = {**PUBLIC, "method": "rmia", "references": 4}
    variants = {
        "rmia": {"attacks": [rmia, SERVER]},
        "lira": {"attacks": [{**rmia, "method": "lira"}, PEER], "limits.min_accuracy": 0.99},
    }
    grid = {"privacy.selective.upload_fraction": [0.1, 0.5]}
    scenario = small(rounds=2, sweep={"grid": grid, "variants": variants})
    references, train = [], reference._train
    monkeypatch.setattr(reference, "_train", lambda *given: references.append(1) or train(*given))
    swept = fedpriv.sweep(scenario, out=tmp_path / "sweep", workers=workers)
    if workers == 1:
        # One training for each defence, the baseline, and the control of all four runs.
        assert sorted(trained) == ["control", "training", "training", "training"]
        assert len(references) == 4 * 2 + 4 * 2  # each method trains its own on the control
    assert not swept.failed and not list(swept.folder.glob(".shared*"))
    for each in swept.runs:
        folder = swept.folder / each.entry.folder
        shared, alone = fedpriv.load_results(folder), run(folder / "scenario.yaml")
        assert any(attack.undefended for attack in shared.attacks)
        apart = {"timing", "environment"}
        assert shared.model_dump(exclude=apart) == alone.model_dump(exclude=apart)
