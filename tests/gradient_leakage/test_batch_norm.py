import numpy as np
import pytest
import torch
from torch import nn

from fedpriv import load_scenario
from fedpriv.experiments.from_scenario import prepare
from fedpriv.threat import Network, Streams, Update, train_locally
from fedpriv_attacks.gradient_leakage.inversion import _Victim


class Normalised(nn.Sequential):
    frozen = False

    def train(self, mode=True):
        super().train(mode)
        self[1].train(mode and not self.frozen)
        return self


@pytest.mark.parametrize("frozen", [False, True])
def test_inversion_simulates_batch_norm_in_the_mode_that_the_victim_used(small, frozen):
    scenario = small(partition={"records_per_client": [4, 4]}, training={"steps": 1})
    experiment = prepare(load_scenario(scenario)).experiment
    with Streams.from_seed(0).as_global():
        module = Normalised(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.Tanh(), nn.Linear(16, 3))
    module.frozen = frozen
    network, records = Network(module, (8,), 3), experiment.records_of(0)
    start, recipe = network.weights.numpy().copy(), experiment.recipes[0]
    change, _ = train_locally(network.clone(), start, records, recipe, Streams.from_seed(0))
    update = Update(round=1, start=start, change=change, contributors=1)
    victim = _Victim(update, records.y, network, experiment.setting())
    assert np.isclose(victim.mismatch(torch.tensor(records.x), 0.01).item(), 0, atol=1e-4)
