"""The fast DP step against Opacus, and unusual models against one backward pass a record."""

import copy
import random

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from opacus import GradSampleModule
from opacus.optimizers import DPOptimizer
from torch import nn
from torch.nn.functional import cross_entropy, embedding

from fedpriv.errors import InputError, RunError
from fedpriv.mechanisms import check_network
from fedpriv.models import MODELS, Network, build_network
from fedpriv.scenario.schema import ModelConfig
from fedpriv.streams import Streams
from fedpriv.training.gradients.per_record import Layerwise, OneByOne, Vectorised
from fedpriv.training.gradients.probing import fastest_method

pytestmark = pytest.mark.filterwarnings("ignore:Full backward hook")

SEEDED = settings(max_examples=40, deadline=None, derandomize=True, database=None)
ACTIVATIONS = st.sampled_from([nn.ReLU, nn.Tanh])
COUNTS = st.sampled_from([0, 1, 2, 7, 20, 150])
CLIP_NORMS = st.sampled_from([0.05, 1.5, 4.0, 100.0])
BATCH = 256


@pytest.fixture(scope="module")
def clipped_sum(make_recipe, train):
    """The clipped sum, read off one noiseless step that samples every record."""

    def run(network, records, clip_norm, **training):
        training |= {"learning_rate": float(max(len(records), 1)), "batch_size": BATCH, "steps": 1}
        recipe = make_recipe(training, dp_sgd={"clip_norm": clip_norm, "noise_multiplier": 0})
        check_network(network, recipe)
        assert recipe.training.batch_size >= len(records)
        return -train(network, records, recipe)

    return run


@pytest.fixture(scope="module")
def compare_with_opacus(clipped_sum, make_records):
    def compare(network, count, clip_norm, **training):
        records = make_records(network, count)
        expected = np.zeros(network.size)
        if count:
            module = GradSampleModule(network.clone().module.train(), loss_reduction="sum")
            optimizer = DPOptimizer(
                torch.optim.SGD(module.parameters()),
                noise_multiplier=0,
                max_grad_norm=clip_norm,
                expected_batch_size=count,
                loss_reduction="sum",
            )
            x, y = torch.from_numpy(records.x), torch.from_numpy(records.y)
            cross_entropy(module(x), y, reduction="sum").backward()
            optimizer.clip_and_accumulate()
            expected = torch.cat([each.summed_grad.flatten() for each in optimizer.params]).numpy()
        assert_same(clipped_sum(network, records, clip_norm, **training), expected)

    return compare


def assert_same(found, expected):
    assert np.linalg.norm(found - expected) <= 1e-4 * np.linalg.norm(expected)


@SEEDED
@given(
    margins=st.none() | st.tuples(*[st.integers(0, 2)] * 4),
    hidden=st.lists(st.tuples(st.integers(1, 20), ACTIVATIONS), max_size=3),
    momentum=st.sampled_from([0.0, 0.5]),
    count=COUNTS,
    clip_norm=CLIP_NORMS,
)
def test_dense_stacks(compare_with_opacus, margins, hidden, momentum, count, clip_norm):
    torch.manual_seed(0)
    layers = [nn.ZeroPad2d(margins), nn.Flatten()] if margins else [nn.Flatten()]
    width = nn.Sequential(*layers)(torch.zeros(1, 2, 3, 4)).shape[1]
    for units, activation in hidden:
        layers += [nn.Linear(width, units), activation()]
        width = units
    network = Network(nn.Sequential(*layers, nn.Linear(width, 3)), (2, 3, 4), 3)
    compare_with_opacus(network, count, clip_norm, momentum=momentum)


@SEEDED
@given(
    channels=st.sampled_from([1, 2, 4]),
    wide=st.sampled_from([2, 32]),
    kernel=st.tuples(st.integers(1, 3), st.integers(1, 3)),
    stride=st.tuples(st.integers(1, 2), st.integers(1, 2)),
    padding=st.tuples(st.integers(0, 2), st.integers(0, 2)),
    dilation=st.integers(1, 2),
    groups=st.integers(1, 2),
    bias=st.booleans(),
    between=st.sampled_from(["relu", "pool", "group_norm", "instance_norm"]),
    count=COUNTS,
    clip_norm=CLIP_NORMS,
)
def test_convolutions(
    compare_with_opacus,
    channels,
    wide,
    kernel,
    stride,
    padding,
    dilation,
    groups,
    bias,
    between,
    count,
    clip_norm,
):
    torch.manual_seed(0)
    middle = {
        "relu": [nn.ReLU()],
        "pool": [nn.Tanh(), nn.MaxPool2d(2)],
        "group_norm": [nn.GroupNorm(1, wide)],
        "instance_norm": [nn.InstanceNorm2d(wide, affine=True)],
    }[between]
    body = nn.Sequential(
        nn.Conv2d(channels, wide, kernel, stride, padding, dilation, bias=bias),
        *middle,
        nn.Conv2d(wide, wide, 2, 2, groups=groups),
        nn.Flatten(),
    )
    shape = (channels, 11, 12)
    module = nn.Sequential(*body, nn.Linear(body(torch.zeros(1, *shape)).shape[1], 3))
    network = Network(module, shape, 3)
    assert fastest_method(network, lambda a, b: cross_entropy(a, b, reduction="none")) is Layerwise
    compare_with_opacus(network, count, clip_norm)


@SEEDED
@given(
    length=st.integers(1, 9),
    units=st.integers(3, 24),
    layer=st.sampled_from(["layer_norm", "conv1d", "none"]),
    count=COUNTS,
    clip_norm=CLIP_NORMS,
)
def test_sequences(compare_with_opacus, length, units, layer, count, clip_norm):
    torch.manual_seed(0)
    middle = {
        "layer_norm": nn.LayerNorm(units),
        "conv1d": nn.Conv1d(length, length, 3, padding=1),
        "none": nn.GELU(),
    }[layer]
    module = nn.Sequential(nn.Linear(12, units), middle, nn.Flatten(), nn.Linear(length * units, 3))
    compare_with_opacus(Network(module, (length, 12), 3), count, clip_norm)


@pytest.mark.parametrize("offset", [100, 1e3, 1e4])
def test_positions_that_cancel_stay_within_the_clip_norm(clipped_sum, make_records, offset):
    """Normalising makes the positions' errors add up to zero, so the offset cancels."""
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 32, 8, 8), nn.InstanceNorm2d(32), nn.Flatten(), nn.Linear(128, 3)
    network = Network(nn.Sequential(*layers), (3, 16, 16), 3)
    for seed in range(6):
        record = make_records(network, 1, seed)
        record.x[:] += offset
        assert 0.097 < np.linalg.norm(clipped_sum(network, record, 0.1).astype(float)) <= 0.1


@pytest.mark.parametrize("name", MODELS)
def test_built_in_models(compare_with_opacus, make_recipe, name):
    network = build_network(ModelConfig(name=name), (1, 28, 28), 10, Streams.from_seed(0), "cpu")
    assert fastest_method(network, make_recipe().loss) is Layerwise
    compare_with_opacus(network, 6, 2.0)


class Model(nn.Module):
    """Three linear layers and an optional extra one, wired by the function given."""

    def __init__(self, wiring, extra=None, prepare=None):
        super().__init__()
        self.a, self.b, self.out = nn.Linear(6, 6), nn.Linear(6, 6), nn.Linear(6, 3)
        self.extra, self.wiring = extra, wiring
        if prepare:
            prepare(self)

    def forward(self, x):
        return self.out(self.wiring(self, x))


def chain(model, x):
    return model.b(model.a(x).tanh())


def with_extra(model, x):
    return model.b(model.extra(model.a(x)))


def attend(model, x):
    tokens = model.a(x).view(-1, 3, 2)
    return model.extra(tokens, tokens, tokens)[0].flatten(1)


def zero_head(model):
    nn.init.zeros_(model.out.weight)


UNUSUAL = {
    "tied": (Layerwise, lambda: Model(chain, prepare=lambda m: setattr(m.b, "weight", m.a.weight))),
    "twice": (Layerwise, lambda: Model(lambda m, x: m.b(m.a(m.a(x).tanh())))),
    "in_place": (Layerwise, lambda: Model(with_extra, nn.ReLU(inplace=True))),
    "in_place_sum": (Layerwise, lambda: Model(lambda m, x: m.b(m.a(x).add_(x)).mul_(2))),
    "frozen": (Layerwise, lambda: Model(chain, prepare=lambda m: m.a.requires_grad_(False))),
    "frozen_weight": (
        Layerwise,
        lambda: Model(chain, prepare=lambda m: m.b.weight.requires_grad_(False)),
    ),
    "unused": (Layerwise, lambda: Model(lambda m, x: m.a(x))),
    "integer_buffer": (
        Layerwise,
        lambda: Model(
            lambda m, x: chain(m, x[:, m.order]),
            prepare=lambda m: m.register_buffer("order", torch.randperm(6)),
        ),
    ),
    "embedding": (
        Layerwise,
        lambda: Model(lambda m, x: chain(m, m.extra((x > 0.5).long()).sum(1)), nn.Embedding(2, 6)),
    ),
    "outside": (Vectorised, lambda: Model(lambda m, x: chain(m, x) @ m.a.weight)),
    "outside_under_two_names": (
        Vectorised,
        lambda: Model(
            lambda m, x: chain(m, x) @ m.a.weight, prepare=lambda m: setattr(m, "b", m.a)
        ),
    ),
    "outside_behind_zeros": (
        Vectorised,
        lambda: Model(lambda m, x: chain(m, x) @ m.a.weight, prepare=zero_head),
    ),
    "scalar_parameter": (
        Vectorised,
        lambda: Model(lambda m, x: chain(m, x) * m.extra, nn.Parameter(torch.tensor(2.0))),
    ),
    "records_second": (
        Vectorised,
        lambda: Model(lambda m, x: m.a(x.expand(5, -1, -1) * torch.arange(5).view(5, 1, 1)).sum(0)),
    ),
    "lstm": (
        Vectorised,
        lambda: Model(
            lambda m, x: m.extra(x.view(-1, 3, 2))[0][:, -1], nn.LSTM(2, 6, batch_first=True)
        ),
    ),
    "branching": (
        OneByOne,
        lambda: Model(lambda m, x: (chain(m, x) if x.isfinite().all() else x) @ m.a.weight),
    ),
    "attention": (Vectorised, lambda: Model(attend, nn.MultiheadAttention(2, 1, batch_first=True))),
}


@pytest.mark.parametrize("case", UNUSUAL)
def test_unusual_models_train_correctly(clipped_sum, make_records, make_recipe, case):
    torch.manual_seed(0)
    method, make = UNUSUAL[case]
    module = make()
    reference, network = copy.deepcopy(module), Network(module, (6,), 3)
    records, clip_norm = make_records(network, 5), 1.2
    trained = [each for each in reference.parameters() if each.requires_grad]
    expected = torch.zeros(network.size)
    for x, y in zip(torch.from_numpy(records.x), torch.from_numpy(records.y), strict=True):
        loss = cross_entropy(reference(x[None]), y[None])
        parts = torch.autograd.grad(loss, trained, materialize_grads=True)
        gradient = torch.cat([part.flatten() for part in parts])
        expected += gradient * min(1, clip_norm / gradient.norm())
    assert fastest_method(network, make_recipe().loss) is method
    assert_same(clipped_sum(network, records, clip_norm), expected.numpy())
    # The module keeps its own parameters, which still read the flat vector.
    assert network.clone().slots == network.slots
    network.load(network.weights + 0.1)
    for parameter in trained:
        parameter.data += 0.1
    torch.testing.assert_close(network.logits(records.x), reference(torch.from_numpy(records.x)))


class Centred(nn.Module):
    def forward(self, x):
        return x - x.mean(0) if self.training else x


class Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("positives", torch.tensor(0))

    def forward(self, x):
        self.positives += (x > 0).sum()
        return x


class Renormalising(nn.Embedding):
    def forward(self, x):
        return super().forward((x[:, 0] > 0).long())


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (nn.BatchNorm1d(6), r"'extra' \(BatchNorm1d\) mixes .* GroupNorm"),
        (nn.BatchNorm1d(6, track_running_stats=False), r"'extra' \(BatchNorm1d\) mixes"),
        (nn.BatchNorm1d(6).requires_grad_(False).eval(), r"'extra' \(BatchNorm1d\) .* `train`"),
        (nn.Sequential(nn.Dropout(), Centred()), r"'extra.1' \(Centred\) mixes"),
        (nn.Softmax(dim=0), r"'extra' \(Softmax\) mixes"),
        (Remembering(), r"'extra' \(Remembering\) writes to its 'positives'"),
        (Renormalising(2, 6, max_norm=99), r"'extra' \(Renormalising\) rescales .* max_norm"),
    ],
)
def test_unbounded_layers_are_refused_by_name(make_recipe, make_records, train, extra, message):
    network = Network(Model(with_extra, extra), (6,), 3)
    check_network(network, make_recipe())
    recipe = make_recipe(dp_sgd={"noise_multiplier": 1})
    with pytest.raises(InputError, match=f"privacy.dp_sgd: the layer {message}"):
        check_network(network, recipe)
    with pytest.raises(InputError, match=message):
        train(network, make_records(network, 4), recipe)


def straight_through(model, x):
    hidden = model.a(x)
    return hidden + (hidden.sum(0) - hidden.sum(0).detach())


HIDDEN_MIXING = {
    "only_gradients": straight_through,
    "only_large_inputs": lambda m, x: m.a(x / x.abs().max() if x.abs().max() > 5 else x),
    "without_a_branch": lambda m, x: m.a(x * (1 + (x.max() - 5).relu())),
    "by_broadcast": lambda m, x: m.a(x + (x - 5).relu().sum(0)),
    "by_softmax": lambda m, x: m.a(x + (x - 5).relu() * x.softmax(0)),
    "by_index": lambda m, x: m.a(x + (x - 5).relu() * x[(x[:, :1] * 0).long()].sum(1)),
    "by_batch_size": lambda m, x: m.a(x + (x - 5).relu() * x.size(0)),
}


@pytest.mark.parametrize("case", HIDDEN_MIXING)
def test_mixing_that_no_trial_meets_has_no_effect(clipped_sum, make_records, case):
    torch.manual_seed(0)
    network = Network(Model(HIDDEN_MIXING[case]), (6,), 3)
    records = make_records(network, 6)
    records.x[:] *= 10
    alone = sum(clipped_sum(network, records.take([row]), 0.5) for row in range(6))
    assert_same(clipped_sum(network, records, 0.5), alone)


@pytest.mark.parametrize("draw", [random.random, np.random.rand, lambda: torch.rand(())])
def test_a_model_that_mixes_by_chance_never_sees_a_batch(make_recipe, draw):
    network = Network(Model(lambda m, x: m.a(x - x.mean(0) if draw() < 1e-6 else x)), (6,), 3)
    assert fastest_method(network, make_recipe().loss) is not Layerwise


def test_a_loss_that_mixes_only_some_batches_has_no_effect(clipped_sum, make_records, tmp_path):
    (path := tmp_path / "loss.py").write_text(
        "def loss(logits, labels): return logits[:, 0] * (1 + (logits.max() - 9).relu())"
    )
    network = Network(nn.Sequential(nn.Linear(6, 3)), (6,), 3)
    network.load(np.ones(network.size))
    records = make_records(network, 6)
    records.x[0] = 10
    total, *alone = (
        clipped_sum(network, records.take(rows), 50.0, loss=f"{path}:loss")
        for rows in (range(6), [0], range(1, 6))
    )
    assert_same(total, sum(alone))


def write_through_data(model, x):
    model.b.bias.data += (x.detach() - 5).relu().sum(0)
    return chain(model, x)


def renormalise(model, x):
    rows = (x[:, 0] > 5).long() * 5
    return chain(model, x) + embedding(rows, model.extra, max_norm=2)


@pytest.mark.parametrize("clipping", ["per_record", "batch"])
@pytest.mark.parametrize(
    ("wiring", "name"), [(write_through_data, "b.bias"), (renormalise, "extra")]
)
def test_a_write_that_no_trial_meets_ends_the_run(
    make_recipe, make_records, train, wiring, name, clipping
):
    table = nn.Parameter(torch.arange(6.0).expand(6, 6).T.clone(), requires_grad=False)
    network = Network(Model(wiring, table), (6,), 3)
    recipe = make_recipe(dp_sgd={"noise_multiplier": 1, "clipping": clipping})
    check_network(network, recipe)
    records = make_records(network, 4)
    records.x[2] = 9
    with pytest.raises(RunError, match=f"wrote to '{name}'"):
        train(network, records, recipe)


class Tutorial(nn.Module):
    """The way that most people write a small network."""

    def __init__(self):
        super().__init__()
        self.conv, self.out = nn.Conv2d(1, 2, 3), nn.Linear(8, 3)

    def forward(self, x):
        x = nn.functional.max_pool2d(nn.functional.relu(self.conv((x - 0.1) / 0.3)), 2)
        x = nn.functional.dropout(x.view(x.size(0), -1), 0.2, self.training)
        return nn.functional.log_softmax(self.out(x.reshape(x.shape[0], -1)), dim=1)


def test_an_ordinary_forward_is_proved_and_repeats(make_recipe, make_records, train):
    network = Network(Tutorial(), (1, 6, 6), 3)
    records, recipe = make_records(network, 1), make_recipe(dp_sgd={"noise_multiplier": 0})
    assert fastest_method(network, recipe.loss) is Layerwise
    first, again, *others = (train(network, records, recipe, seed) for seed in (0, 0, 1, 2, 3))
    assert np.array_equal(first, again)
    assert not all(np.array_equal(first, each) for each in others)  # dropout is on
