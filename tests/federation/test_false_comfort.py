"""Low scores that are no evidence must pass no limit, and luck must not read as a leak."""

import numpy as np
import pytest
import torch
from torch import nn

from fedpriv.training.gradients import tracing

BLIND = """
import numpy as np
from fedpriv.threat import Attack
from fedpriv.threat.reconstruction import ReconstructionGuess, ReconstructionQuestion

class Blind(Attack):
    def question(self):
        return ReconstructionQuestion()

    def guess(self, view, challenge):
        stream, count = view.streams.numpy(), challenge.most_guesses
        rows = np.zeros((count, *view.setting.input_shape), np.float32)
        for column in view.setting.columns:
            rows[np.arange(count), column.start + stream.integers(0, 4, count)] = 1
        return ReconstructionGuess(records=rows)
"""


@pytest.mark.parametrize("name", ["property", "participation"])
def test_clients_that_never_upload_cannot_hide_a_leak(run, small, blobs, name):
    scenario = small(
        rounds=1,
        data={"path": blobs(records=12_000, owners=400)},
        partition={"kind": "by_owner", "clients": 200},
        strategy={"fraction": 0.02},
        attacks=[{"name": name, "observer": "server"}],
        limits={"max_score": {name: 0.9}},
    )
    results = run(scenario)
    assert not results.passed
    assert any("never upload" in note for note in results.attacks[0].notes)


def test_copies_of_other_clients_records_are_not_passed_over(run, small):
    scenario = small(
        rounds=8,
        partition={"clients": 4, "records_per_client": 150},
        model={"name": "mlp", "hidden": [32]},
        training={"batch_size": 1, "steps": 1},
        strategy={"fraction": 0.5},
        attacks=[{"name": "gradient_leakage"}],
    )
    results = [run(scenario | {"seed": seed}).attacks[0] for seed in range(6)]
    assert "not_detected" not in {result.verdict for result in results}
    assert any("other clients" in note for result in results for note in result.notes)


def test_lucky_rows_of_a_categorical_table_are_no_leak(run, code, tmp_path):
    cells = np.random.default_rng(0).choice(list("abcd"), (6000, 11))
    path = tmp_path / "table.csv"
    np.savetxt(path, cells, "%s", ",", header=",".join("pqrstuvwxyz"), comments="")
    scenario = {
        "rounds": 0,
        "data": {"path": str(path), "label": "z"},
        "model": {"name": "logistic"},
        "attacks": [{"factory": code("Blind", BLIND), "observer": "public"}],
    }
    results = [run(scenario | {"seed": seed}).attacks[0] for seed in range(8)]
    assert any(result.score > 0 and result.chance == 0 for result in results)
    assert "leaks" not in {result.verdict for result in results}


def test_an_audit_without_a_proof_bounds_nothing_from_above(run, small):
    audit = {"name": "audit", "id": "audit", "observer": "server", "canaries": 20}
    results = run(small(attacks=[audit], limits={"max_score": {"audit": 50}}))
    assert results.attacks[0].interval[1] < 50 and not results.passed


@pytest.mark.parametrize(("padding", "known"), [((1, 1, 1, 1), True), ((0, 0, 0, 0, 1, -1), False)])
def test_padding_that_shifts_records_is_not_trusted(padding, known):
    assert tracing._is_known(nn.ZeroPad2d(padding), torch.zeros(2, 4, 4)) == known
