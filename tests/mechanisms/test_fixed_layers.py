"""Frozen BatchNorm and padding rows under DP-SGD, against one backward pass for each record."""

import copy

import cloudpickle
import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from fedpriv.errors import InputError, RunError
from fedpriv.mechanisms import GradientCanaries, check_network
from fedpriv.models import Network
from fedpriv.records import Records
from fedpriv.training.gradients.per_record import Layerwise, OneByOne, Vectorised
from fedpriv.training.gradients.probing import fastest_method

CLIP_NORM = 0.7


def gradients_by_hand(module, records):
    """Records × trained weights, from plain PyTorch."""
    module = copy.deepcopy(module)
    module.train()
    trained = [each for each in module.parameters() if each.requires_grad]
    rows = []
    for x, y in zip(torch.from_numpy(records.x), torch.from_numpy(records.y), strict=True):
        parts = torch.autograd.grad(cross_entropy(module(x[None]), y[None]), trained)
        rows.append(torch.cat([part.to_dense().flatten() for part in parts]))
    return torch.stack(rows)


@pytest.fixture
def assert_clipped_sum(make_recipe, train):
    def check(network, records):
        rows = gradients_by_hand(network.module, records)
        expected = (rows * (CLIP_NORM / rows.norm(dim=1, keepdim=True)).clamp(max=1)).sum(0)
        recipe = make_recipe(
            {"learning_rate": float(len(records)), "batch_size": len(records), "steps": 1},
            dp_sgd={"clip_norm": CLIP_NORM, "noise_multiplier": 0},
        )
        check_network(network, recipe)
        np.testing.assert_allclose(-train(network, records, recipe), expected, atol=1e-5)

    return check


class Normalised(nn.Module):
    def __init__(self, norm):
        super().__init__()
        self.conv, self.norm, self.out = nn.Conv2d(1, 3, 2), norm, nn.Linear(12, 3)
        if norm.track_running_stats:
            norm.running_mean.normal_()
            norm.running_var.uniform_(0.5, 2)

    def forward(self, x):
        return self.out(self.norm(self.conv(x)).tanh().flatten(1))


class FrozenInTrain(Normalised):
    def train(self, mode=True):
        super().train(mode)
        self.norm.eval()


class FrozenInForward(Normalised):
    def forward(self, x):
        self.norm.eval()
        return super().forward(x)


class AlwaysFrozen(nn.BatchNorm2d):
    def train(self, mode=True):
        return super().train(False)


FROZEN = {
    "fixed": (Layerwise, lambda: FrozenInTrain(nn.BatchNorm2d(3).requires_grad_(False))),
    "trained_scale": (Layerwise, lambda: FrozenInTrain(nn.BatchNorm2d(3, eps=0.1))),
    "no_scale": (Layerwise, lambda: FrozenInTrain(nn.BatchNorm2d(3, affine=False))),
    "in_forward": (Vectorised, lambda: FrozenInForward(nn.BatchNorm2d(3))),
    "subclass": (Vectorised, lambda: Normalised(AlwaysFrozen(3))),
}


@pytest.mark.parametrize("case", FROZEN)
def test_batch_norm_in_evaluation_mode_trains(assert_clipped_sum, make_records, make_recipe, case):
    torch.manual_seed(0)
    method, make = FROZEN[case]
    network = Network(make(), (1, 3, 3), 3)
    assert fastest_method(network, make_recipe().loss) is method
    assert_clipped_sum(network, make_records(network, 6))


def test_eval_gives_the_model_even_if_its_own_train_returns_nothing():
    network = Network(FrozenInTrain(nn.BatchNorm2d(3)), (1, 3, 3), 3)
    for each in (network, network.clone(), cloudpickle.loads(cloudpickle.dumps(network))):
        each.module.train()
        assert each.module.eval() is each.module and not each.module.training


class ThawedInForward(FrozenInTrain):
    def forward(self, x):
        self.norm.train(self.training)
        logits = super().forward(x)
        self.norm.eval()
        return logits


@pytest.mark.parametrize(
    "make",
    [
        lambda: FrozenInTrain(nn.BatchNorm2d(3, track_running_stats=False)),
        lambda: Normalised(nn.BatchNorm2d(3, momentum=0.0).requires_grad_(False).eval()),
        lambda: ThawedInForward(nn.BatchNorm2d(3)),
    ],
)
def test_batch_norm_that_only_looks_frozen_is_refused(make_recipe, make):
    with pytest.raises(InputError, match=r"the layer 'norm' \(BatchNorm2d\)"):
        check_network(Network(make(), (1, 3, 3), 3), make_recipe(dp_sgd={"noise_multiplier": 1}))


class ThawedLater(Normalised):
    thawed = False

    def train(self, mode=True):
        super().train(mode)
        self.norm.train(mode and self.thawed)
        self.norm.track_running_stats = not self.thawed  # so it mixes, and writes nothing


def test_batch_norm_that_leaves_evaluation_mode_later_ends_the_run(
    make_recipe, make_records, train
):
    network = Network(ThawedLater(nn.BatchNorm2d(3)), (1, 3, 3), 3)
    records, recipe = make_records(network, 6), make_recipe(dp_sgd={"noise_multiplier": 1})
    train(network, records, recipe)
    network.module.thawed = True
    with pytest.raises(RunError, match=r"'norm' .* left evaluation mode"):
        train(network, records, recipe)


class Tokens(nn.Module):
    """Its records are five token numbers from 0 to 3."""

    def __init__(self, table, tied=False):
        super().__init__()
        self.table, self.out = table, nn.Linear(4, 4, bias=False)
        if tied:
            self.out.weight = table.weight

    def forward(self, x):
        # Made-up records lie below 1, so a trial never meets a padding token other than 0.
        vectors = self.table(x.long())
        return self.out((vectors.sum(1) if isinstance(self.table, nn.Embedding) else vectors) + 1)


TABLES = {
    "first": lambda: nn.Embedding(4, 4, padding_idx=0),
    "last": lambda: nn.Embedding(4, 4, padding_idx=-1),
    "by_frequency": lambda: nn.Embedding(4, 4, padding_idx=2, scale_grad_by_freq=True),
    "sparse": lambda: nn.Embedding(4, 4, padding_idx=2, sparse=True),
    "pretrained": lambda: nn.Embedding.from_pretrained(torch.randn(4, 4), False, padding_idx=1),
    "bag_sum": lambda: nn.EmbeddingBag(4, 4, mode="sum", padding_idx=2),
    "bag_mean": lambda: nn.EmbeddingBag(4, 4, mode="mean", padding_idx=2),
}


def tokens(case, **options):
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    records = Records(rng.integers(4, size=(8, 5)).astype(np.float32), rng.integers(4, size=8))
    return Network(Tokens(TABLES[case](), **options), (5,), 4), records


@pytest.mark.parametrize("case", TABLES)
def test_a_padding_row_has_no_gradient(assert_clipped_sum, case):
    assert_clipped_sum(*tokens(case))


@pytest.mark.parametrize("method", [Layerwise, Vectorised, OneByOne])
@pytest.mark.parametrize("case", ["first", "last", "by_frequency"])
def test_every_method_gives_pytorchs_gradients_for_a_table(make_recipe, case, method):
    network, records = tokens(case)
    found = method(network, make_recipe().loss)(*map(torch.from_numpy, (records.x, records.y)))
    rows = torch.cat([each.explicit().flatten(1) for each in found], dim=1)
    torch.testing.assert_close(rows, gradients_by_hand(network.module, records))


@pytest.mark.parametrize("clipping", ["per_record", "batch"])
@pytest.mark.parametrize("case", TABLES)
def test_noise_reaches_every_weight_but_the_padding_row(make_recipe, train, case, clipping):
    network, records = tokens(case)
    recipe = make_recipe(
        {"batch_size": 2, "momentum": 0.5}, dp_sgd={"noise_multiplier": 1, "clipping": clipping}
    )
    first = 4 * network.module.table.padding_idx
    unchanged = np.flatnonzero(train(network, records, recipe) == 0)
    assert unchanged.tolist() == list(range(first, first + 4))


def test_a_tied_padding_row_is_trained_and_noised(assert_clipped_sum, make_recipe, train):
    network, records = tokens("last", tied=True)
    assert_clipped_sum(network, records)
    quiet, noisy = (
        train(network, records, make_recipe({"steps": 1}, dp_sgd={"noise_multiplier": level}))
        for level in (0, 1)
    )
    assert (quiet != noisy).all()


def test_a_canary_on_a_padding_row_shows_and_is_noised(make_recipe, train):
    network, records = tokens("first")
    canary = GradientCanaries(np.array([[1]]), np.array([[1.0]]), counted=1)
    quiet, noisy = (
        train(network, records, make_recipe(dp_sgd={"noise_multiplier": level}), canaries=canary)
        for level in (0, 1)
    )
    assert quiet[1] < 0 and (quiet != noisy).all()
