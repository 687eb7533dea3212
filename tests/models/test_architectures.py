"""The built-in models, and the cheaper routes through them."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from fedpriv.errors import InputError
from fedpriv.models import MODELS, build_network
from fedpriv.models.stacks import dense_stack, streamlined
from fedpriv.scenario.schema import ModelConfig
from fedpriv.streams import Streams

STREAMS = Streams.from_seed(0)


def build(name, shape=(1, 28, 28), classes=10, streams=STREAMS, **keys):
    return build_network(ModelConfig(name=name, **keys), shape, classes, streams, "cpu")


@pytest.mark.parametrize("side", [28, 32])
@pytest.mark.parametrize(("name", "size"), [("shokri_mlp", 140_106), ("shokri_cnn", 105_506)])
def test_shokri_models_have_the_papers_size(name, size, side):
    assert build(name, (1, side, side)).size == size


@pytest.mark.parametrize("name", ["shokri_mlp", "shokri_cnn"])
def test_digits_are_padded_to_the_centre(name):
    digits = torch.rand(3, 1, 28, 28)
    framed = torch.zeros(3, 1, 32, 32)
    framed[..., 2:30, 2:30] = digits
    torch.testing.assert_close(build(name).logits(digits), build(name, (1, 32, 32)).logits(framed))


@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 32, 32), (1, 56, 46), (2, 5, 7)])
@pytest.mark.parametrize("name", MODELS)
def test_models_fit_images_and_logits_equal_the_modules_own(name, shape):
    network = build(name, shape, 7)
    x = torch.rand(3, *shape)
    assert network.logits(x).shape == (3, 7)
    torch.testing.assert_close(network.logits(x), network.module(x), rtol=1e-4, atol=1e-5)


def test_mlp_follows_hidden():
    assert build("mlp", (50,), 100).size == 51 * 256 + 257 * 256 + 257 * 100
    assert build("mlp", (50,), 3, hidden=[8]).size == 51 * 8 + 9 * 3
    assert build("logistic", (50,), 3).size == 51 * 3


def test_starting_weights_follow_the_streams_alone():
    first = build("logistic").weights
    state = torch.manual_seed(99).get_state()
    assert torch.equal(first, build("logistic").weights)
    assert torch.equal(state, torch.get_rng_state())
    assert not torch.equal(first, build("logistic", streams=Streams.from_seed(1)).weights)


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("shokri_cnn", {}, "model.name: shokri_cnn needs images"),
        ("shokri_mpl", {}, "Did you mean 'shokri_mlp'"),
        ("mlp", {"hidden": [20_000, 20_000]}, "limit of 100,000,000 parameters"),
        ("mlp", {"hidden": [10**13]}, "limit of 100,000,000 parameters"),
        ("mlp", {"hidden": [10**30]}, "limit of 100,000,000 parameters"),
    ],
)
def test_bad_models_are_refused(name, keys, message):
    with pytest.raises(InputError, match=message):
        build(name, (12,), **keys)


def test_a_missing_gpu_is_refused():
    with pytest.raises(InputError, match="device: "):
        build_network(ModelConfig(name="logistic"), (3,), 2, STREAMS, "cuda:99")


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    side=st.tuples(st.integers(22, 30), st.integers(22, 30)),
    margins=st.tuples(*[st.integers(0, 3)] * 4),
    kernel=st.tuples(st.integers(1, 4), st.integers(1, 4)),
    stride=st.integers(1, 2),
    dilation=st.integers(1, 2),
    padding=st.integers(0, 1),
    pool=st.integers(1, 3),
    ceil_mode=st.booleans(),
    activation=st.sampled_from([nn.ReLU, nn.Tanh]),
)
def test_streamlining_keeps_the_function(
    side, margins, kernel, stride, dilation, padding, pool, ceil_mode, activation
):
    torch.manual_seed(0)
    module = nn.Sequential(
        nn.ZeroPad2d(margins),
        nn.Conv2d(2, 3, kernel, stride, dilation=dilation),
        activation(),
        nn.MaxPool2d(pool, ceil_mode=ceil_mode),
        nn.Sequential(nn.Conv2d(3, 2, 2, 2, padding), nn.Flatten()),
    )
    x = torch.randn(2, 2, *side)
    torch.testing.assert_close(streamlined(module, (2, *side))(x), module(x))


def test_only_true_dense_stacks_are_recognised():
    class Doubled(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    shared, frozen, hooked = nn.Linear(4, 4), nn.Linear(4, 4).requires_grad_(False), nn.Linear(4, 4)
    hooked.register_forward_hook(lambda layer, inputs, output: -output)
    assert dense_stack(nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4)), (4,))
    for first in (Doubled(4, 4), shared, frozen, hooked, nn.Linear(4, 4, bias=False)):
        assert dense_stack(nn.Sequential(first, nn.Tanh(), shared), (4,)) is None
    assert dense_stack(nn.Sequential(nn.Linear(4, 4), nn.Tanh()), (4,)) is None
    assert dense_stack(nn.Sequential(nn.Linear(4, 4)), (3, 4)) is None


def test_logits_take_read_only_and_empty_arrays():
    network = build("logistic", (4,), 3)
    x = np.frombuffer(np.arange(8, dtype=np.float32).tobytes(), dtype=np.float32).reshape(2, 4)
    assert torch.equal(network.logits(x), network.logits(x.copy()))
    assert network.logits(x[:0]).shape == (0, 3)
