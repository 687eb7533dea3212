"""Small networks, records and recipes for the mechanisms' tests."""

import numpy as np
import pytest

from fedpriv.mechanisms import plan_recipes, train_locally
from fedpriv.records import Records
from fedpriv.scenario.schema import PrivacyConfig, TrainingConfig
from fedpriv.streams import Streams


@pytest.fixture(scope="session")
def make_recipe():
    def make(training=None, **privacy):
        return plan_recipes(
            TrainingConfig.model_validate(training or {}),
            PrivacyConfig.model_validate(privacy),
            sizes=[100],
            rounds_taken=[1],
            rounds=1,
            fraction=1.0,
        ).clients[0]

    return make


@pytest.fixture(scope="session")
def make_records():
    def make(network, count, seed=0):
        rng = np.random.default_rng(seed)
        x = rng.standard_normal((count, *network.input_shape), dtype=np.float32)
        return Records(x, rng.integers(network.num_classes, size=count))

    return make


@pytest.fixture(scope="session")
def train():
    """The update from a network's present weights, which are put back afterwards."""

    def run(network, records, recipe, seed=0, **options):
        start = network.weights.numpy().copy()
        start.flags.writeable = False
        streams = Streams.from_seed(seed)
        update, _ = train_locally(network, start, records, recipe, streams, **options)
        network.load(start)
        return update

    return run
