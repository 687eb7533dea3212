"""Each bundled attack runs on a model, or is refused before any training."""

import numpy as np
import pytest

from fedpriv.errors import InputError
from fedpriv.experiments.from_scenario import check
from fedpriv.scenario import load_scenario

MODELS = """
import torch
from torch import nn

class Model(nn.Module):
    def __init__(self, input_shape, num_classes):
        super().__init__()
        self.layer, self.out = {layer}, nn.Linear(16, num_classes)

    def forward(self, x):
        x = x[:, 0]
        return self.out(({forward}).flatten(1))

class Once(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.clone())
    backward = staticmethod(lambda context, slope: torch.from_numpy(slope.numpy().copy()))
"""
KINDS = {
    "attention": ("nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)", "self.layer(x)"),
    "lstm": ("nn.LSTM(4, 4, batch_first=True)", "self.layer(x)[0]"),
    "gru": ("nn.GRU(4, 4, batch_first=True)", "self.layer(x)[0]"),
    "tokens": ("nn.Embedding(256, 1)", "self.layer((255 * x).round().long())"),
    "bag": ("nn.EmbeddingBag(256, 16, sparse=True)", "self.layer((255 * x).long().flatten(1))"),
    "in place": ("nn.Linear(4, 4)", "self.layer(x.sub_(0.5)).relu_()"),
    "first derivative only": ("nn.Linear(4, 4)", "Once.apply(self.layer(x))"),
}
ATTACKS = [
    {"name": "gradient_leakage", "observer": "server", "iterations": 2, "updates": 1},
    {"name": "gan", "generators": 2, "steps": 1},
    {"name": "membership", "observer": "server"},
    {"name": "membership", "method": "rmia", "references": 2},
    {"name": "attribute", "observer": "server", "column": 0},
    {"name": "audit", "observer": "server", "canaries": 20},
    {"name": "participation", "observer": "server", "outsiders": 4},
    {"name": "reidentification", "observer": "server"},
    {"name": "property", "observer": "server", "copies": 1},
]
QUICK = ("attention", "tokens", "first derivative only")
REFUSED = {
    "tokens": {"gradient_leakage", "gan"},
    "bag": {"gradient_leakage", "gan"},
    "first derivative only": {"gradient_leakage"},
}


@pytest.mark.parametrize(
    "kind",
    [
        kind if kind in QUICK else pytest.param(kind, marks=pytest.mark.statistical)
        for kind in KINDS
    ],
)
def test_an_attack_that_passes_check_runs(run, code, tmp_path, kind):
    generator = np.random.default_rng(0)
    x, rows = generator.integers(0, 256, (1600, 4, 4), dtype=np.uint8), np.arange(1600)
    np.savez(tmp_path / "data.npz", x=x, y=rows % 2, owner=rows // 2 % 10)
    layer, forward = KINDS[kind]
    scenario = {
        "rounds": 3,
        "data": {"path": str(tmp_path / "data.npz")},
        "partition": {"kind": "by_owner", "clients": 3},
        "model": {"factory": code("Model", MODELS.format(layer=layer, forward=forward))},
        "training": {"batch_size": 2, "steps": 1},
    }
    accepted, refused = [], set()
    for number, attack in enumerate(ATTACKS):
        try:
            check(load_scenario(scenario | {"attacks": [attack]}))
            accepted.append(attack | {"id": f"attack{number}"})
        except InputError as error:
            assert "this model" in str(error) and "Remove the attack" in str(error)
            refused.add(attack["name"])
    assert refused == REFUSED.get(kind, set())
    results = run(scenario | {"attacks": accepted}).attacks
    assert [each.summary for each in results if each.score is None] == []
