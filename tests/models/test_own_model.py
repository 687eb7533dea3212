"""`model.factory` and `model.weights`, and the flat vector that any model becomes."""

import pickle

import cloudpickle
import pytest
import torch
from safetensors.torch import save_file, save_model
from torch import nn

from fedpriv.errors import InputError
from fedpriv.models import build_network
from fedpriv.scenario.schema import ModelConfig
from fedpriv.streams import Streams

MIXED = """
    model = nn.Sequential(
        nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 4), nn.Linear(4, 4),
        nn.LazyLinear(classes),
    )
    model[0].requires_grad_(False)
    model[4].weight = model[3].weight
    model.register_buffer("constant", torch.rand(2))
    return model
"""


@pytest.fixture
def own(tmp_path):
    def build(body, seed=0, **keys):
        path = tmp_path / "model.py"
        path.write_text(f"import torch\nfrom torch import nn\ndef make(shape, classes):{body}")
        config = ModelConfig(factory=f"{path}:make", **keys)
        return build_network(config, (4,), 3, Streams.from_seed(seed), "cpu")

    return build


def test_the_vector_holds_trained_parameters_then_changing_buffers(own):
    network = own(MIXED)
    assert [slot.name for slot in network.slots] == [
        *("1.weight", "1.bias", "3.weight", "3.bias", "4.bias", "5.weight", "5.bias"),
        *("1.running_mean", "1.running_var"),
    ]
    vector = torch.arange(network.size, dtype=torch.float32)
    network.load(vector.numpy())
    state = network.module.state_dict()
    for slot in network.slots:
        assert torch.equal(state[slot.name].flatten(), vector[slot.offset :][: slot.size])
    assert torch.equal(state["4.weight"], network.split(vector)["3.weight"])


def test_loading_forgets_the_previous_client(own):
    network = own(MIXED)
    start = network.weights.clone()
    network.module.train()(torch.rand(8, 4))
    assert not torch.equal(network.weights, start)
    network.load(start)
    assert network.module[1].num_batches_tracked == 0
    assert not network.module[1].running_mean.any()


def test_a_variance_noised_below_zero_gives_no_nan(own):
    network = own(MIXED)
    network.load(torch.full((network.size,), -0.5))
    assert network.logits(torch.rand(2, 4)).isfinite().all()


@pytest.mark.parametrize("pickled", [False, True])
def test_copies_are_equal_and_independent(own, pickled):
    network, x = own(MIXED), torch.rand(5, 4)
    before = network.logits(x)
    copy = pickle.loads(cloudpickle.dumps(network)) if pickled else network.clone()
    assert torch.equal(copy.logits(x), before)
    copy.load(torch.zeros(copy.size))
    assert not copy.logits(x).any()
    assert torch.equal(network.logits(x), before)


def test_a_pickle_holds_the_weights_once(own):
    network = own(" return nn.Sequential(nn.Linear(4, 9999), nn.Linear(9999, classes))")
    assert len(cloudpickle.dumps(network)) < 1.1 * 4 * network.size


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (" return 3", "returned a int"),
        (" return 1 / 0", "raised ZeroDivisionError"),
        (" return nn.Linear(5, classes)", r"raised RuntimeError .* shape \(4,\)"),
        (" return nn.Linear(4, 1)", r"returned \(2, 1\)"),
        (" return nn.LSTM(4, classes)", "returned a tuple"),
        (" return nn.Linear(4, classes).requires_grad_(False)", "no trainable parameter"),
        (" return nn.Linear(20_000, 20_000)", "limit of 100,000,000"),
        (" return nn.Linear(10**7, 10**7)", "limit of 100,000,000"),
    ],
)
def test_a_bad_factory_is_refused(own, body, message):
    with pytest.raises(InputError, match=f"model.factory: .*{message}"):
        own(body)


def test_saved_weights_start_another_run(own, tmp_path):
    first, x = own(MIXED), torch.rand(5, 4)
    assert not torch.equal(own(MIXED, seed=1).logits(x), first.logits(x))
    (tmp_path / "ours.safetensors").write_bytes(first.to_safetensors())
    assert torch.equal(
        own(MIXED, seed=1, weights=str(tmp_path / "ours.safetensors")).logits(x), first.logits(x)
    )


def test_tied_weights_saved_under_one_name_load(own, tmp_path):
    theirs = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 3))
    theirs[1].weight = theirs[0].weight
    save_model(theirs, str(tmp_path / "theirs.safetensors"))
    body = """
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 3))
    model[1].weight = model[0].weight
    return model"""
    network, x = own(body, weights=str(tmp_path / "theirs.safetensors")), torch.rand(2, 4)
    torch.testing.assert_close(network.logits(x), theirs(x))


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"weight": torch.ones(3, 4)}, "the file has no tensor 'bias'"),
        ({"weight": torch.ones(3, 5), "bias": torch.ones(3)}, r"'weight' has the shape \(3, 5\)"),
        ({"other": torch.ones(1)}, "the model has no tensor 'other'"),
        ({"weight": torch.ones(3, 4) / 0, "bias": torch.ones(3)}, "NaN or infinite"),
    ],
)
def test_weights_that_do_not_fit_are_refused(own, tmp_path, tensors, message):
    save_file(tensors, path := str(tmp_path / "weights.safetensors"))
    with pytest.raises(InputError, match=f"model.weights: .*{message}"):
        own(" return nn.Linear(4, classes)", weights=path)


@pytest.mark.parametrize("name", ["pickled.pt", "missing.safetensors", "."])
def test_other_files_are_refused(own, tmp_path, name):
    torch.save(nn.Linear(4, 3).state_dict(), tmp_path / "pickled.pt")
    with pytest.raises(InputError, match=r"model\.weights: cannot read"):
        own(" return nn.Linear(4, classes)", weights=str(tmp_path / name))
