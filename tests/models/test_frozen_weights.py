"""Copies of a network share its frozen weights, yet none can change another's."""

import numpy as np
import pytest
import torch
from torch import nn

from fedpriv import RunError
from fedpriv.mechanisms import plan_recipes, train_locally
from fedpriv.models import Network
from fedpriv.models.sharing import still_shared
from fedpriv.records import Records
from fedpriv.scenario.schema import PrivacyConfig, TrainingConfig
from fedpriv.streams import Streams


class Tuned(nn.Module):
    def __init__(self, writes=False):
        super().__init__()
        self.base, self.head = nn.Linear(6, 300).requires_grad_(False), nn.Linear(300, 2)
        self.writes = writes

    def forward(self, x):
        if self.writes and x.max() > 2:  # never on the made-up records that models are tried on
            self.base.weight.data[0, 0] += 1
        return self.head(self.base(x).relu())


def train(network):
    privacy = PrivacyConfig.model_validate({"dp_sgd": {"noise_multiplier": 1.0}})
    sizes = {"sizes": [8], "rounds_taken": [1], "rounds": 1, "fraction": 1.0}
    recipe = plan_recipes(TrainingConfig(steps=3), privacy, **sizes).clients[0]
    records = Records(np.full((8, 6), 3, np.float32), np.arange(8) % 2)
    return train_locally(
        network, network.weights.numpy().copy(), records, recipe, Streams.from_seed(0)
    )


def test_training_neither_copies_nor_compares_frozen_weights(monkeypatch):
    original = Network(Tuned(), (6,), 2)
    clone, compared, equal = original.clone(), [], torch.equal
    monkeypatch.setattr(torch, "equal", lambda a, b: compared.append(a.shape) or equal(a, b))
    update, _ = train(clone)
    assert len(update) == 300 * 2 + 2
    assert (2, 300) in compared and (300, 6) not in compared
    assert still_shared(clone.module.base.weight, original.module.base.weight)


@pytest.mark.parametrize(
    "write", [lambda w: w.zero_(), lambda w: w.data.mul_(2), lambda w: w.numpy().fill(1)]
)
def test_a_write_to_one_copy_changes_no_other(write):
    original = Network(Tuned(), (6,), 2)
    before, clone = original.module.base.weight.clone(), original.clone()
    write(clone.module.base.weight)
    assert not torch.equal(clone.module.base.weight, before)
    assert torch.equal(original.module.base.weight, before)


def test_a_model_that_writes_to_frozen_weights_is_caught(monkeypatch):
    from fedpriv.training.gradients import general, per_record

    monkeypatch.setattr(general, "fastest_method", lambda *_: per_record.OneByOne)
    with pytest.raises(RunError, match=r"wrote to 'base\.weight'"):
        train(Network(Tuned(writes=True), (6,), 2).clone())
