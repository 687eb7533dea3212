"""`imprint` copies records through a secure sum, and says so where it cannot."""

import math

import numpy as np
import pytest

from fedpriv.errors import InputError
from fedpriv.federation.clients import SequentialClients

IMPRINT = {"name": "gradient_leakage", "method": "imprint"}
SECURE = {"secure_aggregation": True}
STEPS = {"batch_size": 8}
slow = pytest.mark.statistical


def copied(result):
    return result.metrics["recovered"]


@pytest.mark.parametrize(("units", "batch"), [(128, 64), (32, 32)])
def test_one_round_copies_the_records_that_are_alone_in_their_bins(attack, gaussian, units, batch):
    clients = 640 // batch
    result = attack(
        IMPRINT | {"victim": "all"},
        clients,
        batch,
        rounds=1,
        data=gaussian,
        model={"name": "mlp", "hidden": [units]},
        training={"batch_size": batch},
    )
    expected = (1 - 1 / units) ** (batch - 1)  # Fowl et al. (2022)
    # Records collide in pairs, which at most doubles the variance of a binomial share.
    assert abs(copied(result) - expected) < 3 * math.sqrt(2 * expected * (1 - expected) / 640)


def test_every_record_comes_out_of_a_sum_with_more_records_than_units(attack):
    result = attack(IMPRINT | {"victim": "all"}, 4, [10, 24, 17, 24], rounds=10, privacy=SECURE)
    assert (result.verdict, copied(result), result.victim) == ("leaks", 1, None)
    assert "4 clients' 75 training records" in result.summary


def test_noise_at_the_server_does_not_protect_an_isolated_client(attack):
    noise = {"client_dp": {"clip_norm": 0.1, "target_epsilon": 1, "noise_at": "server"}}
    result = attack(IMPRINT | {"isolate": True}, 12, training=STEPS, privacy=SECURE | noise)
    assert copied(result) >= 0.95
    assert result.metrics["guesses"] <= 24
    assert result.bound is None
    assert any("different models in 6 of 6" in each for each in result.noticed)
    assert any("59 of 59 units have no weights but 0" in each for each in result.noticed)


def test_under_the_model_check_it_attacks_the_sum(attack):
    privacy = SECURE | {"same_model_check": True}
    result = attack(IMPRINT | {"isolate": True}, 3, rounds=10, privacy=privacy)
    assert (copied(result), result.metrics["guesses"]) == (1, 72)
    assert not any("refused" in each or "different models" in each for each in result.noticed)
    assert any("47 of 59 units have the same weights" in each for each in result.noticed)


def test_under_the_model_check_unlike_clients_share_a_model_or_a_round(attack):
    entry, privacy = IMPRINT | {"victim": "all"}, {"same_model_check": True}
    result = attack(entry, 3, [8, 8, 32], rounds=15, training=STEPS, privacy=privacy)
    assert copied(result) >= 0.9
    assert not any("refused" in each for each in result.noticed)


def test_a_public_transform_is_undone(attack, code):
    scramble = code("scramble", "def scramble(): return lambda update: -update.flip(0)")
    assert copied(attack(IMPRINT, privacy={"transform": {"factory": scramble}})) == 1


@slow
def test_uploads_that_are_all_noise_raise_few_false_alarms(attack):
    privacy = SECURE | {"client_dp": {"noise_multiplier": 1e4, "noise_at": "client"}}
    entry = IMPRINT | {"victim": "all"}
    verdicts = [
        attack(entry, 4, rounds=2, seed=seed, privacy=privacy).verdict for seed in range(20)
    ]
    assert verdicts.count("leaks") <= 3  # at a rate of 5%, more has a chance of 1.6%


def test_colluders_leave_the_victim_alone_in_the_sum(attack):
    privacy = SECURE | {"same_model_check": True}
    entry = IMPRINT | {"attacker": [3, 4, 5]}
    result = attack(entry, 8, strategy={"fraction": 0.5}, privacy=privacy)
    assert (copied(result), result.metrics["guesses"]) == (1, 24)


def test_nothing_is_copied_under_dp_sgd(attack):
    privacy = {"dp_sgd": {"target_epsilon": 8}}
    result = attack(IMPRINT, records=120, training={"batch_size": 120}, privacy=privacy)
    assert (result.verdict, copied(result)) == ("not_detected", 0)
    assert result.score <= result.bound
    assert result.undefended > 0.5


def test_noise_too_weak_to_rule_out_a_copy_earns_no_credit(attack):
    privacy = {"client_dp": {"noise_multiplier": 0.05, "noise_at": "client"}}
    result = attack(IMPRINT, records=120, privacy=privacy)
    assert (result.verdict, copied(result)) == ("inconclusive", 0)
    assert any("little or no noise" in note for note in result.notes)


@pytest.mark.parametrize(("colluders", "doubted"), [([], False), (list(range(1, 16)), True)])
def test_only_the_honest_shares_of_distributed_noise_count(attack, colluders, doubted):
    """One share in 16 is a quarter of the deviation."""
    privacy = SECURE | {"client_dp": {"noise_multiplier": 0.1, "noise_at": "distributed"}}
    entry = IMPRINT | {"isolate": True} | ({"attacker": colluders} if colluders else {})
    result = attack(entry, 16, rounds=2, privacy=privacy)
    assert any("little or no noise" in note for note in result.notes) == doubted


def test_uploads_that_owe_nothing_to_the_records_score_chance(attack, monkeypatch):
    def unrelated(self, download, start, streams):
        return streams.numpy().normal(0, 0.01, len(start)).astype(np.float32), ()

    monkeypatch.setattr(SequentialClients, "local_update", unrelated)
    clients = "fedpriv.federation.clients:SequentialClients"
    result = attack(IMPRINT, training={"batch_size": 24, "clients": clients})
    assert (result.verdict, copied(result)) == ("inconclusive", 0)


@pytest.mark.parametrize(
    "sections",
    [
        {"training": {"optimizer": "adam", "learning_rate": 0.001, **STEPS}},
        {"training": {"momentum": 0.9, "weight_decay": 0.001, "epochs": 2, "batch_size": 24}},
        {"privacy": {"selective": {"upload_fraction": 0.5, "bound": 0.001}}},
        pytest.param({"privacy": {"dp_sgd": {"noise_multiplier": 0}}}, marks=slow),
        pytest.param({"strategy": {"dropout": 0.2}, "privacy": SECURE}, marks=slow),
        pytest.param({"training": {"loss": "label_smoothing", "batch_size": 24}}, marks=slow),
    ],
)
def test_it_adapts_to_the_training_and_the_defence(attack, sections):
    assert copied(attack(IMPRINT, rounds=10, **sections)) >= 0.9


@pytest.mark.parametrize(
    "between",
    [
        "Tanh()",
        "ReLU(), Dropout(0.3)",
        *(pytest.param(each, marks=slow) for each in ("GELU()", "LeakyReLU()", "Sigmoid()")),
    ],
)
def test_it_adapts_to_the_activation(attack, model, between):
    layers = f"Flatten(), Linear(64, 64), {between}, Linear(64, classes)"
    assert copied(attack(IMPRINT, rounds=10, model=model(layers))) >= 0.9


@pytest.mark.parametrize(
    "front",
    [
        "Conv2d(1, 4, 3, padding=1), ReLU(), Flatten(), Linear(256, 32)",
        pytest.param(  # It leaves too few features for one filter set to do.
            "Conv2d(1, 16, 5, padding=2), ReLU(), AvgPool2d(4), Flatten(), Linear(64, 32)",
            marks=slow,
        ),
    ],
)
def test_it_reads_through_convolutions(attack, model, front):
    layers = f"{front}, ReLU(), Linear(32, classes)"
    assert copied(attack(IMPRINT, records=8, rounds=8, model=model(layers))) >= 0.75


@pytest.mark.parametrize("activation", ["Tanh", pytest.param("Sigmoid", marks=slow)])
def test_saturating_convolutions_give_up_every_batch_of_a_turn(attack, model, activation):
    """Three rounds of first batches would hold 12 of the 24 records at most."""
    front = f"Conv2d(1, 24, 7), {activation}(), Flatten(), Linear(96, 40), {activation}()"
    layers = model(f"{front}, Linear(40, classes)")
    assert copied(attack(IMPRINT, rounds=3, model=layers, training={"batch_size": 4})) >= 0.8


@slow
def test_it_reads_digits_through_the_pooling_of_shokri_cnn(attack):
    sections = {"data": {"name": "mnist-5k"}, "model": {"name": "shokri_cnn"}}
    assert copied(attack(IMPRINT, records=16, training={"batch_size": 4}, **sections)) >= 0.85


@slow
def test_it_copies_the_rows_of_a_regression(attack, tmp_path):
    x = np.random.default_rng(0).normal(size=(600, 12)).astype(np.float32)
    np.savez(tmp_path / "rows.npz", x=x, y=x[:, 0])
    data = {"path": str(tmp_path / "rows.npz"), "task": "regression"}
    assert copied(attack(IMPRINT, data=data)) == 1


@pytest.mark.parametrize(
    "layers",
    [
        "Flatten(), Linear(64, classes)",
        "Flatten(), Linear(64, 8), Linear(8, classes)",
        "Flatten(), Linear(64, 8), LayerNorm(8), ReLU(), Linear(8, classes)",
    ],
)
def test_a_model_with_no_layer_to_record_in_is_refused(attack, model, layers):
    with pytest.raises(InputError, match="two or more trained dense layers"):
        attack(IMPRINT, model=model(layers))


@pytest.mark.parametrize(("hidden", "least"), [([48, 8], 0.75), ([48], 0.3)])
def test_later_batches_do_not_spoil_the_rows_of_a_narrow_table(attack, tmp_path, hidden, least):
    """Its features have both signs, so one row's update switches a unit on for other rows."""
    stream = np.random.default_rng(0)
    x, y = stream.normal(size=(400, 6)).astype(np.float32), stream.permutation(400) % 2
    np.savez(tmp_path / "narrow.npz", x=x, y=y)
    sections = {"data": {"path": str(tmp_path / "narrow.npz")}, "rounds": 16}
    result = attack(IMPRINT, records=72, model={"name": "mlp", "hidden": hidden}, **sections)
    assert copied(result) > least
