"""GroupNorm trains whatever is frozen before it, and however its input lies in memory."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

from fedpriv.mechanisms import plan_recipes, train_locally
from fedpriv.models import Network
from fedpriv.models.architectures import Residual
from fedpriv.records import Records
from fedpriv.scenario.schema import PrivacyConfig, TrainingConfig
from fedpriv.streams import Streams


class ChannelsLast(nn.Module):
    def forward(self, x):
        return x.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)


def with_frozen_convolutions(block):
    for layer in block.modules():
        if isinstance(layer, nn.Conv2d):
            layer.requires_grad_(False)
    return block


BODIES = {
    "frozen": lambda: [nn.Conv2d(4, 8, 3).requires_grad_(False), nn.GroupNorm(4, 8)],
    "first": lambda: [nn.GroupNorm(2, 4), nn.Conv2d(4, 8, 3)],
    "residual": lambda: [with_frozen_convolutions(Residual(4, 8, 2))],
    "own_layout": lambda: [ChannelsLast(), nn.GroupNorm(2, 4), nn.Conv2d(4, 8, 3)],
}


@pytest.mark.parametrize("clipping", [None, "per_record", "batch"])
@pytest.mark.parametrize("case", BODIES)
def test_one_step_is_plain_pytorchs(case, clipping):
    torch.manual_seed(0)
    body = BODIES[case]()
    head = [nn.Tanh(), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(32, 3)]
    x, y = torch.randn(6, 4, 8, 8), torch.arange(6) % 3
    kept = [layer for layer in body if not isinstance(layer, ChannelsLast)]
    reference = copy.deepcopy(nn.Sequential(*kept, *head))
    trained = [each for each in reference.parameters() if each.requires_grad]
    parts = torch.autograd.grad(nn.functional.cross_entropy(reference(x), y), trained)

    dp_sgd = clipping and {"noise_multiplier": 0, "clip_norm": 1000, "clipping": clipping}
    [recipe] = plan_recipes(
        TrainingConfig(learning_rate=1.0, batch_size=6, steps=1),
        PrivacyConfig.model_validate({"dp_sgd": dp_sgd}),
        sizes=[6],
        rounds_taken=[1],
        rounds=1,
        fraction=1.0,
    ).clients
    network = Network(nn.Sequential(*body, *head), (4, 8, 8), 3).clone()
    start, records = network.weights.numpy().copy(), Records(x.numpy(), y.numpy())
    update, _ = train_locally(network, start, records, recipe, Streams.from_seed(0))
    np.testing.assert_allclose(-update, torch.cat([part.flatten() for part in parts]), atol=1e-5)
