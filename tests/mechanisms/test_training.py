"""Local training: optimizers against PyTorch's, and DP-SGD against the events that it emits."""

import math

import numpy as np
import pytest
import torch
from torch import nn

from fedpriv.errors import InputError
from fedpriv.mechanisms import (
    GradientCanaries,
    NonFiniteError,
    check_network,
    gaussian,
    train_locally,
)
from fedpriv.models import Network
from fedpriv.records import Records
from fedpriv.streams import Streams


def small(kind):
    """A padded dense stack, which has a path of its own, or a model that needs autograd."""
    torch.manual_seed(0)
    first = [nn.ZeroPad2d(2)] if kind == "dense" else [nn.Conv2d(1, 4, 2), nn.Tanh()]
    layers = [*first, nn.Flatten(), nn.Linear(100, 40), nn.ReLU(), nn.Linear(40, 3)]
    return Network(nn.Sequential(*layers), (1, 6, 6), 3)


@pytest.fixture(params=["dense", "general"])
def network(request):
    return small(request.param)


@pytest.fixture
def batches(monkeypatch):
    """The rate and rows of each Poisson sample drawn."""
    drawn, sample = [], gaussian.poisson_sample

    def spy(count, rate, rng):
        drawn.append((rate, sample(count, rate, rng)))
        return drawn[-1][1]

    monkeypatch.setattr(gaussian, "poisson_sample", spy)
    return drawn


@pytest.mark.parametrize(
    ("settings", "mu"),
    [
        ({}, 0),
        ({"loss": "focal"}, 0),
        ({}, 2.0),
        ({"momentum": 0.8, "weight_decay": 0.1}, 0),
        ({"optimizer": "adam", "weight_decay": 0.1}, 0.5),
    ],
)
def test_updates_equal_pytorchs(network, make_recipe, make_records, train, settings, mu):
    records = make_records(network, 9)
    recipe = make_recipe({"learning_rate": 0.02, "batch_size": 9, "epochs": 4, **settings})
    reference = network.clone()
    options = {key: settings[key] for key in settings.keys() & {"momentum", "weight_decay"}}
    kind = torch.optim.Adam if "optimizer" in settings else torch.optim.SGD
    optimizer = kind(reference.parameters, lr=0.02, **options)
    for _ in range(4):
        optimizer.zero_grad()
        logits = reference.module(torch.from_numpy(records.x))
        moved = torch.cat([each.flatten() for each in reference.parameters]) - network.weights
        loss = recipe.loss(logits, torch.from_numpy(records.y)).mean()
        (loss + mu / 2 * moved.square().sum()).backward()
        optimizer.step()
    expected = (reference.weights - network.weights).numpy()
    found = train(network, records, recipe, proximal_mu=mu)
    assert np.linalg.norm(found - expected) < 1e-3 * np.linalg.norm(expected)


def test_an_epoch_visits_each_record_once(make_recipe, train):
    # Record i alone has feature i, so column i of the update counts its visits.
    network = Network(nn.Linear(10, 2), (10,), 2)
    network.load(np.zeros(network.size))
    records = Records(np.eye(10, dtype=np.float32), np.zeros(10, np.int64))
    for settings, visits in [({"epochs": 3}, [3] * 10), ({"steps": 3}, [1] * 5 + [2] * 5)]:
        recipe = make_recipe({"learning_rate": 1e-4, "batch_size": 5, **settings})
        update = train(network, records, recipe)
        assert np.sort(update[:10]) / (1e-4 * 0.5 / 5) == pytest.approx(visits, rel=1e-2)


@pytest.mark.parametrize(
    ("clipping", "weight_decay", "divisor"),
    [("per_record", 0, 8), ("per_record", 1e-9, 8), ("batch", 0, 1)],
)
def test_the_noise_is_what_the_event_books(
    network, make_recipe, make_records, clipping, weight_decay, divisor
):
    dp_sgd = {"noise_multiplier": 150.0, "clip_norm": 0.04, "clipping": clipping}
    training = {"learning_rate": 0.01, "batch_size": 8, "epochs": 3, "weight_decay": weight_decay}
    recipe, start = make_recipe(training, dp_sgd=dp_sgd), network.weights.numpy().copy()
    records = make_records(network, 30)
    runs = [train_locally(network, start, records, recipe, Streams.from_seed(s)) for s in range(30)]
    (event,) = runs[0][1]
    assert (event,) == recipe.planned_events(30, network.size)
    assert (event.steps, event.sample_rate) == (12, 8 / 30)
    assert event.sensitivity == (2 if clipping == "batch" else 1)
    deviation = 0.01 * event.noise_multiplier * 0.04 * math.sqrt(event.steps) / divisor
    noise = np.stack([update for update, _ in runs]) / deviation
    assert abs(noise.mean()) < 5 / math.sqrt(noise.size)
    assert abs(noise.std() - 1) < 5 / math.sqrt(2 * noise.size)
    assert noise.std(axis=0).min() > 0.4  # no coordinate is left out, those under padding included


@pytest.mark.parametrize(("clipping", "bound"), [("per_record", 0.5 / 6), ("batch", 2 * 0.5)])
def test_one_record_moves_a_step_by_at_most_the_sensitivity(
    network, make_recipe, make_records, train, monkeypatch, clipping, bound
):
    recipe = make_recipe(
        {"learning_rate": 1, "batch_size": 6, "steps": 1},
        dp_sgd={"noise_multiplier": 1, "clip_norm": 0.5, "clipping": clipping},
    )
    distances = []
    for seed in range(10):
        records = make_records(network, 20, seed)
        records.x[1] *= 10.0**seed
        updates = []
        for rows in (np.arange(1), np.arange(2)):
            monkeypatch.setattr(gaussian, "poisson_sample", lambda *_, rows=rows: rows)
            updates.append(train(network, records, recipe))
        distances.append(np.linalg.norm(updates[0] - updates[1]))
    assert bound / 2 < max(distances) <= bound * (1 + 1e-4)


@pytest.mark.parametrize(("count", "size", "rate", "steps"), [(49, 1, 1 / 49, 49), (5, 64, 1, 1)])
def test_the_rate_booked_is_the_rate_sampled(
    network, make_recipe, make_records, batches, count, size, rate, steps
):
    recipe = make_recipe({"batch_size": size}, dp_sgd={"noise_multiplier": 1})
    start, records = network.weights.numpy().copy(), make_records(network, count)
    _, (event,) = train_locally(network, start, records, recipe, Streams.from_seed(0))
    assert [each for each, _ in batches] == [event.sample_rate] * event.steps == [rate] * steps


@pytest.mark.parametrize("clipping", ["per_record", "batch"])
def test_an_empty_batch_is_still_a_noised_step(
    network, make_recipe, make_records, train, monkeypatch, clipping
):
    monkeypatch.setattr(gaussian, "poisson_sample", lambda *_: np.arange(0))
    recipe = make_recipe(
        {"learning_rate": 1, "batch_size": 1}, dp_sgd={"noise_multiplier": 2, "clipping": clipping}
    )
    update = train(network, make_records(network, 9), recipe)
    assert update.std() == pytest.approx(2 * 3, rel=5 / math.sqrt(2 * network.size))


def test_equal_streams_repeat_and_others_do_not(network, make_recipe, make_records, train):
    recipe = make_recipe({"batch_size": 4}, dp_sgd={"noise_multiplier": 5})
    records = make_records(network, 20)
    first = train(network.clone(), records, recipe)
    # A worker has served other clients before, and holds the records at another address.
    train(network, make_records(network, 90, seed=1), make_recipe({"batch_size": 90}))
    other = train(network, records, recipe, seed=1)
    shifted = np.concatenate([[np.float32(0)], records.x.ravel()])[1:].reshape(records.x.shape)
    assert np.array_equal(first, train(network, Records(shifted, records.y), recipe))
    assert abs(np.corrcoef(first, other)[0, 1]) < 5 / math.sqrt(network.size)


@pytest.mark.parametrize("privacy", [{}, {"dp_sgd": {"noise_multiplier": 0}}])
def test_dropout_draws_from_the_clients_streams(make_recipe, make_records, train, privacy):
    network = Network(nn.Sequential(nn.Dropout(), nn.Linear(50, 3)), (50,), 3)
    records, recipe = make_records(network, 1), make_recipe(**privacy)
    first = train(network, records, recipe)
    state = torch.manual_seed(5).get_state()
    assert np.array_equal(first, train(network, records, recipe))
    assert torch.equal(state, torch.get_rng_state())
    assert not np.array_equal(first == 0, train(network, records, recipe, seed=1) == 0)


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_a_non_finite_record_is_refused(network, make_recipe, make_records, train, value):
    records = make_records(network, 500)
    records.x[7, 0, 0, 0] = value
    recipe = make_recipe({"batch_size": 1, "steps": 1}, dp_sgd={"noise_multiplier": 1})
    with pytest.raises(NonFiniteError, match="training record"):
        train(network, records, recipe)


@pytest.mark.filterwarnings("error")
def test_divergence_is_reported_and_spoils_no_later_turn(network, make_recipe, make_records, train):
    records, recipe = make_records(network, 20), make_recipe({"batch_size": 4})
    start, expected = network.weights.clone(), train(network, records, recipe)
    with pytest.raises(NonFiniteError, match="learning_rate"):
        train(network, records, make_recipe({"learning_rate": 1e30, "batch_size": 4}))
    network.load(start)
    assert np.array_equal(train(network, records, recipe), expected)


class Averaging(nn.Module):
    """Replaces its buffer, where BatchNorm writes into its own."""

    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(4))

    def forward(self, x):
        self.mean = 0.9 * self.mean + 0.1 * x.mean(0)
        return x


@pytest.mark.parametrize("layer", [nn.BatchNorm1d(4), Averaging()])
def test_buffers_that_learn_from_data_are_in_the_update(make_recipe, make_records, train, layer):
    name = f"0.{next(layer.named_buffers())[0]}"
    network = Network(nn.Sequential(layer, nn.Linear(4, 3)), (4,), 3, shared_buffers=[name])
    records = make_records(network, 8)
    for _ in range(2):
        update = network.split(torch.from_numpy(train(network, records, make_recipe())))
        assert update[name].numpy() == pytest.approx(0.1 * records.x.mean(0), abs=1e-6)


def test_batch_norm_never_gets_a_lone_record(make_recipe, make_records, train):
    network = Network(nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 3)), (4,), 3)
    assert train(network, make_records(network, 9), make_recipe({"batch_size": 4})).all()


@pytest.mark.parametrize("clip_norm", [1e-60, 1e60])
def test_settings_beyond_float32_are_refused(make_recipe, clip_norm):
    with pytest.raises(InputError, match=r"privacy\.dp_sgd\.clip_norm: .* float32"):
        make_recipe(dp_sgd={"noise_multiplier": 1, "clip_norm": clip_norm})


def test_canaries_meet_the_real_sampler_and_clip(
    network, make_recipe, make_records, train, batches
):
    coordinates = np.random.default_rng(0).permutation(network.size)[:60].reshape(30, 2)
    canaries = GradientCanaries(coordinates, np.tile([30.0, -40.0], (30, 1)), counted=50)
    recipe = make_recipe(
        {"learning_rate": 1, "batch_size": 20}, dp_sgd={"noise_multiplier": 0, "clip_norm": 2}
    )
    update = train(network, make_records(network, 0), recipe, canaries=canaries)
    assert [rate for rate, _ in batches] == [20 / 50] * 3
    expected = np.zeros(network.size)
    for _, rows in batches:
        expected[coordinates[rows]] -= np.array([1.2, -1.6]) / 20
    assert expected.any()
    np.testing.assert_allclose(update, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("logits.missing", "raised AttributeError"),
        ("logits.square()", r"gave the shape \(6, 3\)"),
        ("(logits.argmax(1) != labels).float()", "differentiable"),
        ("logits[:, 0] / labels.bincount()[labels]", "depends on the rest of its batch"),
    ],
)
def test_a_bad_loss_is_refused(network, make_recipe, tmp_path, body, message):
    (path := tmp_path / "loss.py").write_text(f"def loss(logits, labels): return {body}")
    recipe = make_recipe({"loss": f"{path}:loss"}, dp_sgd={"noise_multiplier": 1})
    with pytest.raises(InputError, match=f"training.loss: .*{message}"):
        check_network(network, recipe)
