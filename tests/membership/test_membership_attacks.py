import numpy as np
import pytest
import torch
from scipy import stats

from fedpriv.errors import InputError
from fedpriv.models import Network
from fedpriv.records import Records
from fedpriv.threat.membership import margins
from fedpriv_attacks.membership import reference
from fedpriv_attacks.membership.alignment import Aligner

METHODS = ("loss", "shadow", "lira", "rmia", "trajectory")
DIGITS = {"data": {"name": "mnist-5k"}, "model": {"name": "shokri_mlp"}}


def membership(method, observer="participant", **keys):
    return {"name": "membership", "method": method, "observer": observer, **keys}


@pytest.mark.parametrize("strategy", ["fedavg", "dssgd"])
def test_every_method_finds_memorised_records(run, memorised, strategy):
    attacks = [membership(method) for method in METHODS]
    results = run(memorised | {"strategy": {"name": strategy}, "attacks": attacks})
    for attack in results.attacks:
        assert attack.verdict == "leaks" and attack.score > 0.75, attack.id


def test_loss_finds_an_overfitted_victim_of_100_digits(run):
    overfitted = {
        "rounds": 20,
        "partition": {"clients": 2, "records_per_client": 100},
        "training": {"epochs": 5, "batch_size": 16},
        "attacks": [membership("loss"), {"name": "membership"}],
    }
    loss, default = run(DIGITS | overfitted).attacks
    assert loss.score >= 0.6 and loss.verdict == "leaks"
    assert default.method == "trajectory" and default.score > 0.9
    assert "most_exposed_images" in default.files


def test_class_is_not_membership(run, table_of):
    untrained = {
        "rounds": 0,
        "partition": {"kind": "by_label", "labels": [[0, 1, 2, 3, 4], [5, 6, 7, 8, 9]]},
        "attacks": [membership(method) for method in METHODS],
    }
    for attack in run(DIGITS | untrained).attacks:
        assert attack.interval[0] < 0.5 < attack.interval[1], attack.id
        assert attack.interval[1] - attack.interval[0] < 0.1


def test_trajectory_at_the_server_beats_the_final_model(run):
    federated = {
        "rounds": 3,
        "partition": {"clients": 6, "records_per_client": 300},
        "attacks": [membership("loss", "server"), membership("trajectory", "server")],
    }
    loss, trajectory = run(DIGITS | federated).attacks
    assert trajectory.interval[0] > 0.9 > loss.interval[1]


def test_secure_aggregation_weakens_the_servers_trajectory(run, memorised):
    scenario = memorised | {
        "partition": {"clients": 6, "records_per_client": 100},
        "attacks": [membership("trajectory", "server")],
    }
    [plain] = run(scenario).attacks
    [summed] = run(scenario | {"privacy": {"secure_aggregation": True}}).attacks
    assert 0.5 < summed.score < plain.score


@pytest.mark.statistical
def test_leaks_is_rare_over_100_runs_with_the_secret_absent(run, blobs):
    # Many small classes are the hard case: the attacks compare records within a class.
    scenario = {
        "rounds": 1,
        "data": {"path": blobs(records=160, features=5, classes=30)},
        "partition": {"clients": 2, "records_per_client": 40},
        "model": {"name": "logistic"},
        # Uploads are noise a million times the size of anything learnt.
        "privacy": {
            "client_dp": {"clip_norm": 1e-6, "noise_multiplier": 1e6, "noise_at": "client"}
        },
        "attacks": [
            *(membership(method, "server") for method in METHODS),
            {"name": "attribute", "column": 0, "method": "loss", "observer": "server"},
            {"name": "attribute", "column": 0, "method": "trajectory", "observer": "server"},
        ],
    }
    runs = [run(scenario | {"seed": seed}).attacks for seed in range(100)]
    alarms = np.sum([[attack.verdict == "leaks" for attack in each] for each in runs], axis=0)
    scores = np.array([[attack.score - attack.chance for attack in each] for each in runs])
    assert alarms.max() <= 5, alarms
    assert (abs(scores.mean(axis=0)) < 4 * stats.sem(scores)).all()


def test_reference_models_are_trained_once_and_do_not_depend_on_other_attacks(
    run, memorised, monkeypatch
):
    [alone] = run(memorised | {"attacks": [membership("rmia", "public")]}).attacks
    trained, federate = [], reference._federate
    monkeypatch.setattr(reference, "_federate", lambda *a: trained.append(1) or federate(*a))
    attacks = [membership("shadow", "public", references=2)]
    attacks += [membership(method, "public") for method in ("lira", "rmia")]
    assert run(memorised | {"attacks": attacks}).attacks[2].metrics == alone.metrics
    assert len(trained) == 4


def test_reference_models_do_not_depend_on_the_workers(run, memorised):
    scenario = memorised | {"rounds": 2, "attacks": [membership("lira")]}
    assert run(scenario).attacks[0].metrics == run(scenario, workers=2).attacks[0].metrics


@pytest.mark.parametrize(
    ("attack", "message"),
    [
        (membership("trajectory", "public"), "attacks.0.observer"),
        (membership("lira", references=2), "attacks.0.references: lira needs 4"),
        (membership("rmia", references=3), "attacks.0.references"),
        (membership("loss", references=8), "attacks.0.references: loss trains no"),
    ],
)
def test_bad_options_are_refused(run, memorised, attack, message):
    with pytest.raises(InputError, match=message):
        run(memorised | {"attacks": [attack]})


def test_margins_match_the_loss_and_do_not_saturate():
    layer = torch.nn.Linear(3, 3, bias=False)
    layer.weight.data = torch.eye(3)
    x = np.array([[1, 2, -1], [200, 0, 0], [300, 0, 0]], dtype=np.float32)
    found = margins(Network(layer, (3,), 3), Records(x, np.zeros(3, dtype=np.int64)))
    loss = torch.nn.functional.cross_entropy(torch.tensor(x[0]), torch.tensor(0))
    assert np.logaddexp(0, -found[0]) == pytest.approx(float(loss))
    assert found[1:] == pytest.approx(np.array([200, 300]) - np.log(2))


@pytest.mark.parametrize("features", [40, 1500])
def test_alignment_picks_out_one_steps_records_despite_an_in_place_relu(features):
    torch.manual_seed(0)
    layers = [torch.nn.Linear(features, 32), torch.nn.ReLU(inplace=True), torch.nn.Linear(32, 4)]
    network = Network(torch.nn.Sequential(*layers), (features,), 4)
    x, y = torch.randn(300, features), torch.randint(4, (300,))
    loss = torch.nn.functional.cross_entropy(network.module(x[:10]), y[:10])
    step = -torch.cat([each.ravel() for each in torch.autograd.grad(loss, network.parameters)])
    aligner = Aligner(network, Records(x.numpy(), y.numpy()))
    cosines = aligner.cosines(network.weights.numpy().copy(), step.numpy())
    assert set(np.argsort(cosines)[-10:]) == set(range(10))


def test_trajectory_works_on_a_model_without_linear_layers(run, memorised, tmp_path):
    (tmp_path / "model.py").write_text(
        "from torch import nn\n"
        "def build(shape, classes):\n"
        "    return nn.Sequential(nn.Unflatten(1, (-1, 1)), nn.Conv1d(shape[0], 64, 1), nn.ReLU(),"
        " nn.Conv1d(64, classes, 1), nn.Flatten())\n"
    )
    model = {"factory": f"{tmp_path / 'model.py'}:build"}
    [attack] = run(memorised | {"model": model, "attacks": [membership("trajectory")]}).attacks
    assert attack.verdict == "leaks" and attack.score > 0.75


def test_trajectory_survives_the_huge_weights_of_heavy_noise(run, memorised):
    noised = {
        "rounds": 1,
        "model": {"name": "mlp", "hidden": [16, 16, 16]},
        "privacy": {"client_dp": {"noise_multiplier": 1e6, "noise_at": "client"}},
        "attacks": [membership("trajectory", "server")],
    }
    [attack] = run(memorised | noised).attacks
    assert attack.interval[0] < 0.5 < attack.interval[1] and not attack.notes


def test_trajectory_reads_an_embedding_beside_a_linear_head(run, tmp_path):
    stream = np.random.default_rng(0)
    tokens = stream.integers(5000, size=(1000, 2)).astype(np.float32)
    np.savez(tmp_path / "tokens.npz", x=tokens, y=stream.integers(2, size=1000))
    (tmp_path / "model.py").write_text(
        "from torch import nn\n"
        "class Model(nn.Module):\n"
        "    def __init__(self, shape, classes):\n"
        "        super().__init__()\n"
        "        self.rows = nn.Embedding(5000, 4)\n"
        "        self.head = nn.Linear(4, classes)\n"
        "    def forward(self, x):\n"
        "        return self.head(self.rows(x.long()).mean(1))\n"
    )
    scenario = {
        "rounds": 2,
        "data": {"path": str(tmp_path / "tokens.npz")},
        "model": {"factory": f"{tmp_path / 'model.py'}:Model"},
        "attacks": [membership("trajectory", "server")],
    }
    [attack] = run(scenario).attacks
    assert attack.verdict == "leaks" and attack.score > 0.9


def test_seeing_no_update_is_evidence_only_where_none_is_sent(run, blobs):
    scenario = {"rounds": 1, "data": {"path": blobs(records=8000)}, "model": {"name": "logistic"}}
    alone = {"strategy": {"name": "standalone"}, "attacks": [membership("trajectory", "server")]}
    assert run(scenario | alone).attacks[0].verdict == "not_detected"
    stuck = {
        "training": {"learning_rate": 0.0},
        "attacks": [{"name": "membership"}, {"name": "attribute", "column": 0}],
    }
    for attack in run(scenario | stuck).attacks:
        assert attack.verdict == "inconclusive"
        assert any("saw no update" in note for note in attack.notes)
