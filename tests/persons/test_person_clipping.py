"""The step that samples and clips persons, against one backward pass a person."""

import numpy as np
import pytest
import torch
from torch import nn

from fedpriv.mechanisms import GradientCanaries, plan_recipes, train_locally
from fedpriv.models import Network
from fedpriv.records import Records
from fedpriv.scenario.schema import PrivacyConfig, TrainingConfig
from fedpriv.streams import Streams
from fedpriv.training.gradients.dense import DenseLearner
from fedpriv.training.gradients.general import GeneralLearner

SHAPE = (2, 4, 4)


class Scaled(nn.Module):
    """A parameter of its own, which no layer's rule covers."""

    def __init__(self):
        super().__init__()
        self.scale, self.linear = nn.Parameter(torch.ones(32)), nn.Linear(32, 3)

    def forward(self, x):
        return self.linear(x.flatten(1) * self.scale)


class Tokens(nn.Module):
    """An embedding, a norm, and a layer that runs twice at several positions."""

    def __init__(self):
        super().__init__()
        self.table, self.norm = nn.Embedding(2, 6), nn.LayerNorm(6)
        self.twice, self.out = nn.Linear(6, 6), nn.Linear(6, 3)

    def forward(self, x):
        hidden = self.norm(self.table((x.flatten(1) > 0).long()))
        return self.out(self.twice(self.twice(hidden).tanh()).mean(1))


MODELS = {
    "logistic": lambda: nn.Sequential(nn.Flatten(), nn.Linear(32, 3)),
    "mlp": lambda: nn.Sequential(nn.Flatten(), nn.Linear(32, 24), nn.ReLU(), nn.Linear(24, 3)),
    "cnn": lambda: nn.Sequential(
        nn.Conv2d(2, 24, 3), nn.Tanh(), nn.Conv2d(24, 16, 2), nn.Flatten(), nn.Linear(16, 3)
    ),
    "own parameter": Scaled,
    "tokens": Tokens,
}


def network_of(model):
    torch.manual_seed(0)
    return Network(MODELS[model](), SHAPE, 3)


def records_of(sizes, seed=0):
    """Persons with so many records each, in no order."""
    rng = np.random.default_rng(seed)
    person = rng.permutation(np.repeat(7 * np.arange(len(sizes)), sizes))
    x = rng.standard_normal((len(person), *SHAPE), dtype=np.float32)
    return Records(x, rng.integers(3, size=len(person)), person)


def step(network, records, *, seed=0, canaries=None, training=None, **dp_sgd):
    """One step's clipped and noised sum, and its event. By default it samples everyone."""
    training = {"batch_size": 10_000, "steps": 1} | (training or {})
    training["learning_rate"] = float(min(training["batch_size"], len(records)))
    recipe = plan_recipes(
        TrainingConfig(**training),
        PrivacyConfig(dp_sgd={"unit": "person", "noise_multiplier": 0} | dp_sgd),
        sizes=[len(records)],
        rounds_taken=[1],
        rounds=1,
        fraction=1.0,
    ).clients[0]
    start, streams = network.weights.numpy().copy(), Streams.from_seed(seed)
    update, (event,) = train_locally(network, start, records, recipe, streams, canaries=canaries)
    network.load(start)
    return -update.astype(np.float64), event


def gradients_by_person(network, records):
    module, found = network.clone().module.double(), []
    for person in np.unique(records.person):
        own = records.take(np.flatnonzero(records.person == person))
        logits = module(torch.from_numpy(own.x).double())
        loss = nn.functional.cross_entropy(logits, torch.from_numpy(own.y), reduction="sum")
        parts = torch.autograd.grad(loss, list(module.parameters()))
        found.append(torch.cat([part.flatten() for part in parts]).numpy())
    return np.array(found)


@pytest.mark.parametrize("momentum", [0.0, 0.5])
@pytest.mark.parametrize("model", MODELS)
def test_each_persons_summed_gradient_is_clipped_as_one(model, momentum):
    # The general path takes 128 records at a time: several passes, and one person beyond it.
    network, records = network_of(model), records_of([1, 1, 2, 2, 2, 3, 9, 60, 70, 150])
    gradients = gradients_by_person(network, records)
    norms = np.linalg.norm(gradients, axis=1)
    clip_norm = float(np.median(norms))
    expected = np.minimum(1, clip_norm / norms) @ gradients
    found, _ = step(network, records, clip_norm=clip_norm, training={"momentum": momentum})
    assert np.linalg.norm(found - expected) < 2e-4 * np.linalg.norm(expected)
    ((learner, _),) = network.workspace.values()
    assert type(learner) is (DenseLearner if model in ("logistic", "mlp") else GeneralLearner)


@pytest.mark.parametrize("count", [2, 40, 300])
@pytest.mark.parametrize("model", ["logistic", "mlp", "cnn", "own parameter"])
def test_one_person_with_many_extreme_records_moves_a_step_by_at_most_the_clip_norm(model, count):
    network, others = network_of(model), records_of([1, 2, 3, 5, 1, 2])
    x = np.full((count, *SHAPE), 1e4 if model != "cnn" else 30, dtype=np.float32)
    wrong = int(network.logits(x[:1]).argmin())
    outlier = Records(x, np.full(count, wrong), np.full(count, -1))
    both, settings = Records.join(others, outlier), {"clip_norm": 0.7, "noise_multiplier": 1.3}

    def moved(**unit):
        with_, without = (step(network, each, **settings | unit)[0] for each in (both, others))
        return np.linalg.norm(with_ - without)

    assert 0.699 < moved() <= 0.7 * (1 + 1e-5)
    assert moved(unit="record") == pytest.approx(0.7 * count, rel=1e-3)


@pytest.mark.parametrize("model", ["logistic", "own parameter"])
def test_huge_gradients_that_cancel_each_other_stay_within_the_clip_norm(model):
    network, rng = network_of(model), np.random.default_rng(0)
    network.load(np.zeros(network.size, dtype=np.float32))
    for size in 10.0 ** np.arange(2, 10):
        # At zero weights, one input with each of the three labels has no gradient in all.
        x = np.repeat(size * rng.standard_normal((10, *SHAPE), dtype=np.float32), 3, axis=0)
        person = Records(x.astype(np.float32), np.arange(30) % 3, np.zeros(30, dtype=int))
        if model != "logistic":
            network.weights[:32] = 1
        assert np.linalg.norm(step(network, person, clip_norm=0.01)[0]) <= 0.01 * (1 + 1e-5)


def test_one_record_can_move_a_step_by_twice_the_clip_norm():
    """Which is why a record's ε is not that of adding or removing a person."""
    network = Network(nn.Sequential(nn.Linear(1, 2)), (1,), 2)
    network.load(np.zeros(4, dtype=np.float32))
    person = Records(np.float32([[1e3], [-1e5]]), np.array([0, 0]), np.array([0, 0]))
    with_, without = (step(network, each)[0] for each in (person, person.take([0])))
    assert 1.99 < np.linalg.norm(with_ - without) <= 2


def test_persons_are_sampled_whole_and_independently_and_the_normaliser_is_constant():
    # Record i has feature i alone, so at zero weights the step shows which records it used.
    sizes, draws = [1, 2, 3, 6], 400
    person = np.repeat(np.arange(4), sizes)
    records = Records(np.eye(12, dtype=np.float32), np.zeros(12, dtype=np.int64), person)
    network = Network(nn.Sequential(nn.Linear(12, 2)), (12,), 2)
    network.load(np.zeros(network.size, dtype=np.float32))
    taken = [
        step(network, records, seed=seed, clip_norm=99.0, training={"batch_size": 3})
        for seed in range(draws)
    ]
    used = np.array([total[12:24] for total, _ in taken]) / 0.5
    assert set(np.unique(used.round(4))) == {0, 1}
    first = np.cumsum(sizes) - sizes
    assert np.allclose(used, used[:, first[person]])
    assert taken[0][1].sample_rate == 0.25
    # Both bounds are four standard errors wide.
    assert np.abs(used.mean(0) - 0.25).max() < 4 * np.sqrt(0.25 * 0.75 / draws)
    assert np.abs(np.corrcoef(used[:, first].T) - np.eye(4)).max() < 4 / np.sqrt(draws)


def test_the_event_claims_persons_only_if_they_were_clipped():
    network, records = network_of("logistic"), records_of([2, 3])
    assert step(network, records)[1].declaration.unit == "person"
    unknown = Records(records.x, records.y)
    for each in (unknown, Records.join(records, unknown)):
        assert step(network, each)[1].declaration.unit == "record"


def test_each_canary_is_a_person_of_its_own():
    network, records = network_of("mlp"), records_of([4, 5])
    values = np.full((3, 1), 50, dtype=np.float32)
    canaries = GradientCanaries(coordinates=np.array([[0], [5], [9]]), values=values, counted=0)
    added = step(network, records, canaries=canaries)[0] - step(network, records)[0]
    assert np.allclose(added, np.isin(np.arange(network.size), [0, 5, 9]), atol=1e-4)
