"""Each task through the product: DP-SGD, workers, resuming, sweeps, refusals and predictions."""

import numpy as np
import pandas as pd
import pytest
import torch
from lifelines.utils import concordance_index
from sklearn.metrics import r2_score, roc_auc_score

import fedpriv
from fedpriv import InputError, load_scenario
from fedpriv.experiments.from_scenario import check, prepare
from fedpriv.experiments.predicting import predict
from fedpriv.federation.server import Server
from fedpriv.streams import Streams
from fedpriv.tasks import load_task
from fedpriv.training import train_locally
from fedpriv.training.gradients.dense import DenseLearner

NORMALISED = """
from torch import nn

def model(shape, outputs):
    return nn.Sequential(nn.Linear(shape[0], 5), nn.LayerNorm(5), nn.Linear(5, outputs))
"""


CENTRED = """
from fedpriv.tasks import Survival

class Centred(Survival):
    def hazard_logits(self, outputs):
        return super().hazard_logits(outputs - outputs.mean(dim=0))
"""


@pytest.fixture
def scenario(table, task):
    data = table(task)

    def build(**sections):
        return {
            "rounds": 3,
            "data": data,
            "partition": {"clients": 2, "records_per_client": 150},
            "model": {"name": "linear"},
            "training": {"learning_rate": 0.2, "batch_size": 30},
        } | sections

    return build


def test_the_saved_model_gives_the_reported_metric_in_the_outcomes_units(run, scenario, task):
    results = run(scenario())
    said = pd.DataFrame(predict(results.folder)).query("is_test")
    truth = pd.read_csv(scenario()["data"]["path"]).iloc[said.record]
    if task == "regression":
        expected = r2_score(truth.score, said.score)
    elif task == "multilabel":
        expected = roc_auc_score(truth[said.columns[2:]], said.iloc[:, 2:])
    else:
        expected = concordance_index(truth.days, -said.risk, truth.died)
    assert results.utility.value == pytest.approx(expected, abs=1e-5)
    assert results.utility.interval[0] > 0.6
    experiment = prepare(load_scenario(scenario())).experiment
    assert load_task(results.folder / "model.safetensors") == experiment.task


def test_a_classifier_predicts_probabilities_and_changed_data_are_refused(run, small):
    results = run(small())
    said = pd.DataFrame(predict(results.folder)).query("is_test").set_index("record")
    with np.load(path := small()["data"]["path"]) as file:
        x, y = file["x"], file["y"]
    assert np.mean(said[["0", "1", "2"]].to_numpy().argmax(1) == y[said.index]) == results.accuracy
    with pytest.raises(InputError, match="describes no task"):
        load_task(results.folder / "model.safetensors")
    np.savez(path, x=x + 1, y=y)
    with pytest.raises(InputError, match="the data have changed"):
        predict(results.folder)


@pytest.mark.parametrize("is_dense", [True, False])
def test_dp_sgd_clips_each_records_own_gradient(scenario, code, is_dense):
    own = {"factory": code("model", NORMALISED)}
    sections = {
        "model": {"name": "mlp", "hidden": [5]} if is_dense else own,
        "partition": {"clients": 2, "records_per_client": 20},
        "training": {"learning_rate": 1.0, "batch_size": 20, "steps": 1},
        "privacy": {"dp_sgd": {"noise_multiplier": 0, "clip_norm": 1.0}},
    }
    experiment = prepare(load_scenario(scenario(**sections))).experiment
    network, records = experiment.network.clone(), experiment.records_of(0)
    losses = network.task.loss(network.module(torch.tensor(records.x)), torch.tensor(records.y))
    each = (torch.autograd.grad(loss, network.parameters, retain_graph=True) for loss in losses)
    gradients = torch.stack([torch.cat([part.flatten() for part in parts]) for parts in each])
    norms = gradients.norm(dim=1, keepdim=True)
    assert norms.max() > 1
    change, _ = train_locally(
        network, experiment.initial, records, experiment.recipes[0], Streams.from_seed(0)
    )
    (learner,) = [each[0] for each in network.workspace.values() if isinstance(each, tuple)]
    assert isinstance(learner, DenseLearner) == is_dense
    np.testing.assert_allclose(change, -(gradients / norms.clamp(min=1)).mean(dim=0), atol=1e-5)


@pytest.mark.parametrize("task", ["survival"])
def test_a_private_run_resumes_on_two_workers_to_the_same_model(
    run, scenario, tmp_path, monkeypatch
):
    monkeypatch.setenv("FEDPRIV_CHECKPOINT_SECONDS", "0")
    private = scenario(privacy={"dp_sgd": {"noise_multiplier": 1.0}})
    whole, train_round, trained = run(private), Server._train_round, []

    def stop_once(server, grid, number):
        trained.append(number)
        if trained == [1, 2, 3]:
            raise KeyboardInterrupt
        train_round(server, grid, number)

    monkeypatch.setattr(Server, "_train_round", stop_once)
    with pytest.raises(KeyboardInterrupt):
        run(private, out=tmp_path / "stopped")
    resumed = run(private, out=tmp_path / "stopped", resume=True, workers=2)
    assert (trained, resumed.weights_sha256) == ([1, 2, 3, 3], whole.weights_sha256)
    assert resumed.utility == whole.utility and whole.utility.value > 0.5


@pytest.mark.statistical
def test_a_sweep_shows_what_noise_costs(scenario, tmp_path):
    grid = {"privacy.dp_sgd.noise_multiplier": [0.5, 50.0]}
    sections = {
        "privacy": {"dp_sgd": {"noise_multiplier": 1}},
        "attacks": [{"name": "membership", "observer": "server"}],
        "sweep": {"grid": grid, "seeds": [0]},
    }
    sweep = fedpriv.sweep(scenario(rounds=2, **sections), out=tmp_path / "sweep", workers=1)
    little, much = (run.results for run in sweep.runs)
    assert little.utility.value > much.utility.value + 0.05
    assert all(attack.score is not None for attack in little.attacks)
    assert f",{little.utility.metric}," in (sweep.folder / "summary.csv").read_text()


@pytest.mark.parametrize("task", ["survival"])
def test_a_subclass_cannot_mix_records_through_the_bundled_loss(scenario, code):
    mixing = scenario(privacy={"dp_sgd": {"noise_multiplier": 1}})
    with pytest.raises(InputError, match="rest of its batch"):
        check(load_scenario(mixing, {"data.task": code("Centred", CENTRED)}))


def test_the_standard_attacks_are_all_that_fit(scenario):
    prepared = prepare(load_scenario(scenario(attacks="standard")))
    names = {attack.loaded.name for attack in prepared.attacks}
    assert names == {"membership", "attribute", "property", "gradient_leakage"}
    assert prepared.omissions == ()


@pytest.mark.parametrize("task", ["survival"])
@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"attacks": [{"name": "gan"}]}, "gan needs classes"),
        ({"partition": {"kind": "dirichlet", "alpha": 1.0}}, "deals by class"),
        ({"partition": {"kind": "by_label", "labels": [[0], [1]]}}, "deals by class"),
        ({"training": {"loss": "focal"}}, "training.loss: .*'focal'"),
    ],
)
def test_what_needs_classes_is_refused_before_training(scenario, section, message):
    with pytest.raises(InputError, match=message):
        check(load_scenario(scenario(**section)))


@pytest.mark.parametrize("task", ["regression"])
@pytest.mark.parametrize("loss", ["huber", "absolute_error"])
def test_a_robust_loss_survives_a_mistyped_outcome(run, scenario, loss):
    frame = pd.read_csv(path := scenario()["data"]["path"])
    frame.loc[prepare(load_scenario(scenario())).experiment.split.rows[0][0], "score"] *= 1000
    frame.to_csv(path, index=False)
    robust = scenario(training={"learning_rate": 0.2, "batch_size": 30, "loss": loss})
    assert run(scenario()).utility.value < 0 < 0.6 < run(robust).utility.value
