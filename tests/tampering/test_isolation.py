"""A dead model changes in its last layer only, on records other than those it was tried on."""

import numpy as np
import pytest
from torch import nn

from fedpriv.errors import InputError
from fedpriv.models import Network
from fedpriv.tasks.classification import cross_entropy
from fedpriv.threat import Recipe, Records, Streams, TrainingConfig, train_locally
from fedpriv.threat.isolation import dead_model


@pytest.mark.parametrize("activation", [nn.ReLU, nn.Tanh, nn.Sigmoid, nn.GELU])
@pytest.mark.parametrize(
    "training", [{"momentum": 0.9}, {"optimizer": "adam"}, {"weight_decay": 0.01}]
)
def test_only_the_masked_coordinates_of_a_dead_model_move(activation, training):
    front = nn.Conv2d(1, 2, 3), activation(), nn.Flatten()
    module = nn.Sequential(*front, nn.Linear(8, 6), activation(), nn.Linear(6, 3))
    network, stream = Network(module, (1, 4, 4), 3), np.random.default_rng(0)
    recipe = Recipe(training=TrainingConfig(batch_size=4, **training), loss=cross_entropy)
    dead = dead_model(network, recipe)
    records = Records(stream.random((40, 1, 4, 4), dtype=np.float32), stream.integers(3, size=40))
    update, _ = train_locally(network, dead.weights, records, recipe, Streams.from_seed(1))
    assert not update[~dead.moving].any()
    assert update[dead.moving].any()
    assert not dead.moving[network.slots[2].span].any()
    if activation is not nn.Sigmoid:
        assert np.flatnonzero(dead.moving).tolist() == [network.size - each for each in (3, 2, 1)]


def test_a_model_that_cannot_be_silenced_is_refused(attack):
    entry, secure = {"name": "membership", "isolate": True}, {"secure_aggregation": True}
    with pytest.raises(InputError, match="training changes most of them"):
        attack(entry, model={"name": "logistic"}, privacy=secure)
