"""`active` finds the victim's members through a secure sum, and nobody else's."""

import numpy as np
import pytest

from fedpriv.errors import InputError
from fedpriv.federation.clients import SequentialClients
from fedpriv.threat import Column, Records
from fedpriv_attacks.membership.joint_fit import stand_ins

PASSIVE = {"name": "membership"}
ACTIVE = PASSIVE | {"method": "active", "isolate": True, "rounds": 3}
SECURE = {"secure_aggregation": True}


def test_it_wins_where_the_curious_server_is_near_chance(attack, gaussian):
    sections = {"rounds": 3, "data": gaussian, "privacy": SECURE, "training": {"batch_size": 20}}
    sections["model"] = {"name": "mlp", "hidden": [32]}
    assert attack(PASSIVE, 30, 60, **sections).score < 0.7
    result = attack(ACTIVE, 30, 60, **sections)
    assert (result.verdict, result.tampers) == ("leaks", True)
    assert result.score > 0.95


def test_on_a_narrow_table_members_that_are_no_candidates_hide_nobody(attack, tmp_path):
    """Two in three are unknown to it. Fitted a round at a time, the AUC is about 0.8."""
    stream = np.random.default_rng(0)
    x, y = stream.normal(size=(900, 6)).astype(np.float32), stream.permutation(900) % 2
    np.savez(tmp_path / "narrow.npz", x=x, y=y)
    sections = {"data": {"path": str(tmp_path / "narrow.npz")}, "training": {"batch_size": 50}}
    entry = ACTIVE | {"rounds": 6, "candidates": 50}
    assert attack(entry, records=150, **sections).score > 0.9


def test_a_stand_in_takes_each_column_whole_from_a_candidate():
    x = np.column_stack([np.arange(30), np.eye(3)[np.arange(30) % 3]]).astype(np.float32)
    job = Column(name="job", kind="categorical", start=1, stop=4)
    rows = stand_ins(Records(x, np.zeros(30, dtype=int)), 10, [job], np.random.default_rng(0)).x
    assert (rows[:, 1:].sum(axis=1) == 1).all()
    assert (rows[:, 0] % 3 != rows[:, 1:].argmax(axis=1)).any()


def test_uploads_that_owe_nothing_to_the_records_score_chance(attack, gaussian, monkeypatch):
    def unrelated(self, download, start, streams):
        return streams.numpy().normal(0, 0.01, len(start)).astype(np.float32), ()

    monkeypatch.setattr(SequentialClients, "local_update", unrelated)
    training = {"batch_size": 400, "clients": "fedpriv.federation.clients:SequentialClients"}
    result = attack(ACTIVE, records=400, rounds=2, data=gaussian, training=training)
    assert abs(result.score - 0.5) < 0.06  # three standard errors
    assert result.verdict == "inconclusive"


def test_it_stays_within_the_bound_of_dp_sgd(attack, gaussian):
    privacy = {"dp_sgd": {"target_epsilon": 8}}
    sections = {"rounds": 3, "data": gaussian, "training": {"batch_size": 200}}
    result = attack(ACTIVE, records=200, privacy=privacy, **sections)
    assert 0.6 < result.score < result.bound


@pytest.mark.statistical
@pytest.mark.parametrize(
    "sections",
    [
        {"training": {"optimizer": "adam", "learning_rate": 0.001, "batch_size": 20}},
        {"training": {"momentum": 0.9, "weight_decay": 0.001, "batch_size": 20}},
        {"privacy": {"selective": {"upload_fraction": 0.1}}},
        {"data": {"name": "mnist-5k"}, "model": {"name": "shokri_cnn"}},
    ],
)
def test_it_adapts_to_the_training_and_the_model(attack, sections):
    assert attack(ACTIVE, records=60, rounds=3, **sections).score > 0.9


AT_CLIENT = {"noise_multiplier": 0.01, "noise_at": "client"}


@pytest.mark.parametrize(
    ("privacy", "activation"),
    [
        ({"dp_sgd": {"noise_multiplier": 0.3, "clip_norm": 1e4}}, "ReLU"),
        ({"dp_sgd": {"noise_multiplier": 0.3, "clip_norm": 1e4}}, "Tanh"),
        ({"client_dp": AT_CLIENT | {"clip_norm": 100}}, "ReLU"),
        (SECURE | {"client_dp": AT_CLIENT | {"clip_norm": 100, "noise_at": "distributed"}}, "ReLU"),
    ],
)
def test_a_wide_clip_norm_hides_nothing(attack, gaussian, model, privacy, activation):
    """The noise grows with the clip norm, and the server's weights make the update grow too."""
    layers = model(f"Linear(24, 48), {activation}(), Linear(48, classes)")
    sections = {"rounds": 3, "data": gaussian, "training": {"batch_size": 100}}
    assert attack(ACTIVE, records=100, model=layers, privacy=privacy, **sections).score > 0.8


def test_an_update_that_cannot_fill_the_clip_earns_no_credit(attack, gaussian):
    training = {"optimizer": "adam", "learning_rate": 0.001, "batch_size": 600}
    privacy = {"client_dp": AT_CLIENT | {"clip_norm": 100}}
    result = attack(
        ACTIVE, records=600, rounds=2, data=gaussian, training=training, privacy=privacy
    )
    assert result.verdict == "inconclusive"
    assert any("far below the clip norm" in note for note in result.notes)


def test_rounds_is_refused_for_a_passive_method(attack):
    with pytest.raises(InputError, match="rounds: trajectory does not pick the weights"):
        attack(PASSIVE | {"rounds": 3})
