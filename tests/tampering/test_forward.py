"""Several filter sets in one pass give what each gives in a pass of its own."""

import numpy as np
import pytest
import torch
from torch import nn

from fedpriv.models import Network
from fedpriv.threat import Streams
from fedpriv_attacks.gradient_leakage.imprint.forward import Forward
from fedpriv_attacks.tampering.features import Features
from fedpriv_attacks.tampering.head import find_head


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Conv2d(12, 12, 1)

    def forward(self, x):
        return x + self.inner(x)


@pytest.mark.parametrize("last", [lambda: nn.Conv2d(12, 12, 1), Residual], ids=["plain", "skip"])
def test_each_set_gets_its_own_features_of_its_own_rows(last):
    head = nn.Flatten(), nn.Linear(48, 5), nn.ReLU(), nn.Linear(5, 3)
    module = nn.Sequential(nn.Conv2d(1, 12, 3), nn.ReLU(), nn.MaxPool2d(2), last(), *head)
    network, x = Network(module, (1, 6, 6), 3), np.random.default_rng(0).random((9, 1, 6, 6), "f")
    features = Features(network, find_head(network), x, Streams.from_seed(0))
    rows = {0: torch.tensor([4, 1]), 2: torch.tensor([0, 4, 8])}
    with torch.no_grad():
        found = Forward(features, [0, 1, 2])(torch.tensor(x), rows)
    assert not np.allclose(found[0][0], found[2][1], atol=0.01)
    for number, each in rows.items():
        np.testing.assert_allclose(found[number], features.of(x[each], number), atol=1e-5)
