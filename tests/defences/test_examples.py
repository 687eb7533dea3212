"""The bundled defences, against federations that are written out here in plain PyTorch."""

import copy
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

RATE, ROUNDS, SIZES = 0.3, 3, [20, 30, 50]


@pytest.fixture
def scenario(small):
    """One full-batch step a round, so that no random draw has to be matched."""
    return lambda **sections: small(
        rounds=ROUNDS,
        partition={"clients": 3, "records_per_client": SIZES},
        training={"learning_rate": RATE, "batch_size": 50, "steps": 1},
        **sections,
    )


def federate(experiment, send=lambda client, name, change, model: change, keeps=lambda name: False):
    """The global model's state, and each client's own model."""
    server = copy.deepcopy(experiment.network.module).state_dict()
    server = {name: each.clone() for name, each in server.items() if each.is_floating_point()}
    models = [copy.deepcopy(experiment.network.module) for _ in SIZES]

    def download(model):
        model.load_state_dict({k: v for k, v in server.items() if not keeps(k)}, strict=False)

    for _ in range(ROUNDS):
        total = dict.fromkeys(server, 0)
        for client, model in enumerate(models):
            download(model)
            before, records = copy.deepcopy(model), experiment.records_of(client)
            model.train().zero_grad()
            cross_entropy(model(torch.tensor(records.x)), torch.tensor(records.y)).backward()
            for parameter in model.parameters():
                parameter.data -= RATE * parameter.grad
            for name in (name for name in server if not keeps(name)):
                change = model.state_dict()[name] - server[name]
                total[name] += send(client, name, change, before) * SIZES[client] / sum(SIZES)
        server = {name: server[name] + total[name] for name in server}
    for model in models:
        download(model)
    return server, models


def assert_same(found, wanted):
    for name, values in wanted.items():
        assert found[name].numpy() == pytest.approx(values.numpy(), abs=1e-5), name


def test_each_example_is_under_30_lines():
    for name in ("top_k", "fedbn", "pruning"):
        file = Path(__file__).parents[2] / "examples" / f"{name}.py"
        assert len(file.read_text().splitlines()) < 30


def test_top_k_sends_the_largest_values_and_carries_the_rest(
    run, scenario, defence, prepared, saved
):
    given, residuals = scenario(privacy={"defence": defence("TopK", fraction=0.25)}), {}

    def send(client, name, change, _):
        total = change.numpy() + residuals.get((client, name), 0)
        least = np.sort(np.abs(total), axis=None)[-max(1, round(total.size / 4))]
        sent = np.where(np.abs(total) >= least, total, 0)
        residuals[client, name] = total - sent
        return torch.tensor(sent)

    results = run(given)
    assert_same(saved(results), federate(prepared(given).experiment, send)[0])
    assert results.bytes_sent < 0.6 * 4 * results.parameters * ROUNDS * len(SIZES)


def test_the_manuals_defence_uploads_a_running_mean(run, scenario, prepared, saved, code):
    manual = (Path(__file__).parents[2] / "docs/defences.md").read_text()
    factory = code("Momentum", re.search(r"```python\n(.*?)```", manual, re.S)[1])
    given, changes = scenario(privacy={"defence": {"factory": factory}}), {}

    def send(client, name, change, _):
        changes.setdefault((client, name), []).insert(0, change)
        return sum(each / 2**age for age, each in enumerate(changes[client, name], 1))

    assert_same(saved(run(given)), federate(prepared(given).experiment, send)[0])


def test_fedbn_keeps_its_layers_and_is_scored_on_each_clients_model(
    run, scenario, defence, normalised, prepared, saved
):
    given = scenario(model=normalised, privacy={"defence": defence("FedBN")})
    experiment, results = prepared(given).experiment, run(given)
    server, models = federate(experiment, keeps=lambda name: name.startswith("1."))
    assert_same(saved(results), server)
    assert saved(results)["1.running_mean"].abs().max() == 0
    x, y = torch.tensor(experiment.test.x), torch.tensor(experiment.test.y)
    with torch.no_grad():
        outputs = [model.eval()(x) for model in models]
    accuracy = np.mean([(each.argmax(1) == y).float().mean() for each in outputs])
    assert results.utility.value == pytest.approx(accuracy)
    assert results.rounds[-1].utility == pytest.approx(accuracy)
    loss = np.mean([cross_entropy(each, y) for each in outputs])
    assert results.rounds[-1].loss == pytest.approx(loss, rel=1e-4)
    assert any("clients' own models" in warning for warning in results.warnings)


def test_pruning_withholds_the_weights_on_which_records_disagree(
    run, scenario, defence, prepared, saved, code
):
    source = "from torch import nn\ndef linear(shape, classes): return nn.Linear(shape[0], classes)"
    given = scenario(
        model={"factory": code("linear", source)},
        privacy={"defence": defence("Pruning", fraction=0.4, sample=50)},
    )
    experiment = prepared(given).experiment

    def send(client, name, change, model):
        # A record's gradient in softmax regression is its error times its features.
        records = experiment.records_of(client)
        error = model(torch.tensor(records.x)).softmax(1).detach().numpy() - np.eye(3)[records.y]
        gradients = error if name == "bias" else error[:, :, None] * records.x[:, None, :]
        spread = gradients.var(axis=0)
        least = np.sort(spread, axis=None)[-round(0.4 * spread.size)]
        return change * torch.tensor(spread < least)

    assert_same(saved(run(given)), federate(experiment, send)[0])
