"""Whole runs with `device: cuda`, on a stand-in that refuses the mix-ups that CUDA refuses.

The stand-in computes on the CPU, so it says nothing about CUDA's kernels or generators.
"""

import pickle
from collections import Counter

import numpy as np
import pytest
import torch
from torch import Tensor, nn
from torch._C import _functorch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from fedpriv import InputError
from fedpriv.mechanisms import gaussian
from fedpriv.models import Network
from fedpriv.training import batched, factored
from fedpriv.training.inputs import Inputs

CUDA = torch.device("cuda")
_MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "_parse_to"}


def _memory(tensor):
    while _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return tensor.untyped_storage()


def _on_gpu(tensor):
    return hasattr(_memory(tensor), "on_gpu")


def _tensors(*values):
    return [each for each in tree_leaves(values) if isinstance(each, Tensor)]


def _marked(result):
    for tensor in _tensors(result):
        _memory(tensor).on_gpu = True
    return result


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        generator.on_gpu = torch.device(device) == CUDA
        return generator


class StandIn(TorchFunctionMode):
    """Marks the memory that would be on the GPU, so that views and `.data` carry the mark."""

    def __init__(self):
        super().__init__()
        self.refused = []  # kept as well as raised, since probing swallows errors

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, function.__name__
        given = [args[0]] if name == "__deepcopy__" else _tensors(args, kwargs)
        on_gpu = any(map(_on_gpu, given))
        if name in ("to", "cpu"):
            return self._moved(args[0], args[1:] if name == "to" else ("cpu",), kwargs)
        if name == "__get__" and on_gpu and function.__self__.__name__ in ("device", "is_cpu"):
            return CUDA if function.__self__.__name__ == "device" else False
        if name in _MAY_MIX:
            return function(*args, **kwargs)
        if kwargs.get("device") is not None:
            on_gpu, kwargs = torch.device(kwargs["device"]) == CUDA, kwargs | {"device": "cpu"}
        elif on_gpu:
            checked = _tensors(args[0], args[2:]) if name.endswith("etitem__") else given
            if name in ("numpy", "__array__") or any(t.dim() and not _on_gpu(t) for t in checked):
                self._refuse(f"{name} needs its tensors on one device")
        if (generator := kwargs.get("generator")) and on_gpu != getattr(generator, "on_gpu", False):
            self._refuse(f"{name} got another device's generator")
        result = function(*args, **kwargs)
        return _marked(result) if on_gpu else result

    def _moved(self, tensor, args, kwargs):
        copy = kwargs.get("copy", False)
        device, dtype, *_ = torch._C._nn._parse_to(
            *args, **{key: value for key, value in kwargs.items() if key != "copy"}
        )
        on_gpu = _on_gpu(tensor) if device is None else device == CUDA
        if args and isinstance(args[0], Tensor):
            on_gpu = _on_gpu(args[0])
        result = tensor.to(dtype or tensor.dtype, copy=copy or on_gpu != _on_gpu(tensor))
        return _marked(result) if on_gpu else result

    def _refuse(self, reason):
        self.refused.append(reason)
        raise RuntimeError(reason)


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "Generator", Generator)
    with torch.backends.cudnn.flags(enabled=True), StandIn() as stand_in:
        yield stand_in


@pytest.fixture
def on_gpu(gpu, run, small):
    def simulate(**sections):
        results = run(small(device="cuda", **sections))
        assert results.environment["device"] == "cuda"
        assert not gpu.refused
        return results

    return simulate


@pytest.fixture
def images(tmp_path):
    generator = np.random.default_rng(0)
    y = np.arange(600) % 4
    x = 0.8 * generator.random((4, 1, 8, 8))[y] + 0.2 * generator.random((600, 1, 8, 8))
    np.savez(path := tmp_path / "images.npz", x=x.astype(np.float32), y=y)
    return {"path": str(path)}


def test_the_stand_in_refuses_what_cuda_refuses(gpu):
    there, here = torch.zeros(3, device="cuda"), torch.zeros(3)
    for mistake in (there[1:].numpy, lambda: there + here, lambda: here[there.long()]):
        with pytest.raises(RuntimeError):
            mistake()
    there.cpu().add_(1)
    assert not there[here.long()].cpu().numpy().any()


@pytest.mark.parametrize(
    "sections",
    [
        {"training": {"optimizer": "adam", "loss": "focal"}},
        {"strategy": {"name": "fedprox", "options": {"proximal_mu": 0.1}}},
        {"privacy": {"dp_sgd": {"noise_multiplier": 1.0, "clipping": "batch"}}},
        {"privacy": {"client_dp": {"noise_multiplier": 1.0}}},
        {"privacy": {"selective": {"upload_fraction": 0.5}}, "strategy": {"name": "dssgd"}},
    ],
)
def test_mechanisms(on_gpu, sections):
    on_gpu(rounds=1, **sections)


def test_noise_is_drawn_on_the_device_from_the_given_stream(gpu):
    draws, rng = 100_000, np.random.default_rng(0)
    first, second, repeat = (torch.ones(draws, device="cuda") for _ in range(3))
    for total, stream in ((first, rng), (second, rng), (repeat, np.random.default_rng(0))):
        gaussian.add_noise(total, 3.0, stream)
    assert torch.equal(first, repeat)
    # Each bound is five standard errors wide.
    assert abs(first.mean() - 1) < 5 * 3 / draws**0.5
    assert abs(first.std() - 3) < 5 * 3 / (2 * draws) ** 0.5
    assert abs(((first - 1) * (second - 1)).mean()) < 5 * 9 / draws**0.5


@pytest.mark.parametrize(
    ("hidden", "loss", "noise_at"),
    [
        (512, "cross_entropy", "server"),
        (512, "cross_entropy", "client"),
        (512, "cross_entropy", "distributed"),
        (5, "focal", "server"),
    ],
)
def test_batched_clients(on_gpu, run, small, images, monkeypatch, hidden, loss, noise_at):
    client_dp = {"noise_multiplier": 1e-6, "noise_at": noise_at}
    sections = {
        "rounds": 2,
        "data": images,
        "partition": {"clients": 8, "records_per_client": 10},
        "model": {"name": "mlp", "hidden": [hidden]},
        "training": {"batch_size": 5, "loss": loss},
        "privacy": {"client_dp": client_dp, "secure_aggregation": noise_at == "distributed"},
    }
    calls = Counter()

    def spy(owner, name, tensor_in):
        def noting(*given, original=getattr(owner, name)):  # noqa: B008
            calls[name, _on_gpu(tensor_in(*given))] += 1
            return original(*given)

        monkeypatch.setattr(owner, name, noting)

    spy(batched._Models, "accumulate", lambda models, *_: models.parameters)
    spy(Inputs, "each_of", lambda values: values)
    spy(factored, "summed_products", lambda errors, _: errors)
    spy(gaussian, "add_noise", lambda total, *_: total)
    there = on_gpu(**sections)
    expected = Counter({("accumulate", True): 4})
    expected["each_of", True] = int(hidden == 512)  # the records go to the device once
    if noise_at == "server":  # the server's code works on NumPy arrays
        expected.update({("summed_products", True): 2 * (hidden == 512), ("add_noise", False): 2})
    else:
        expected["add_noise", True] = 16
    assert calls == expected
    here = run(small(device="cpu", **sections))
    assert there.rounds[-1].loss == pytest.approx(here.rounds[-1].loss, rel=1e-4)


@pytest.mark.parametrize("model", ["shokri_cnn", "resnet"])
def test_convolutions_under_dp_sgd_and_inversion(on_gpu, images, model):
    on_gpu(
        rounds=1,
        data=images,
        partition={"clients": 2, "records_per_client": 4},
        model={"name": model},
        privacy={"dp_sgd": {"noise_multiplier": 0.1}},
        attacks=[{"name": "gradient_leakage", "method": "inversion", "iterations": 2}],
    )


def test_attacks_on_records(on_gpu):
    methods = {"audit": ("gradient", "input"), "membership": ("trajectory", "lira")}
    attacks = [
        {"name": name, "id": f"{name}-{method}", "method": method, "observer": "server"}
        for name in methods
        for method in methods[name]
    ]
    attacks += [{"name": "gradient_leakage"}, {"name": "attribute", "column": 0}]
    on_gpu(rounds=1, privacy={"dp_sgd": {"noise_multiplier": 1.0}}, attacks=attacks)


def test_attacks_on_participants(on_gpu, blobs):
    on_gpu(
        rounds=1,
        data={"path": blobs(records=1600, owners=40)},
        partition={"kind": "by_owner"},
        attacks=[
            {"name": "participation", "observer": "server"},
            {"name": "reidentification", "observer": "server"},
            {"name": "property", "observer": "server", "copies": 1},
        ],
    )


def test_the_gan(on_gpu, images):
    on_gpu(
        data=images,
        partition={"kind": "by_label", "labels": [[0, 1], [2, 3]]},
        attacks=[{"name": "gan", "generators": 2, "steps": 1}],
    )


def test_a_recurrent_model_trains_without_cudnn(on_gpu, code):
    source = """
        from torch import nn

        class Model(nn.Module):
            def __init__(self, shape, classes):
                super().__init__()
                self.lstm = nn.LSTM(2, classes, batch_first=True)

            def forward(self, x):
                return self.lstm(x.view(len(x), -1, 2))[0][:, -1]
    """
    on_gpu(
        rounds=1,
        model={"factory": code("Model", source)},
        training={"steps": 1},
        privacy={"dp_sgd": {"noise_multiplier": 1.0}},
        attacks=[{"name": "membership", "observer": "server"}],
    )
    assert not torch.backends.cudnn.enabled


def test_a_model_that_keeps_a_tensor_on_the_cpu_is_refused(on_gpu, code):
    source = """
        import torch

        class Model(torch.nn.Linear):
            def __init__(self, shape, classes):
                super().__init__(shape[0], classes)
                self.mean = torch.ones(shape)

            def forward(self, x):
                return super().forward(x - self.mean)
    """
    with pytest.raises(InputError, match=r"model\.factory: .* set device: cpu"):
        on_gpu(model={"factory": code("Model", source)})


def test_a_worker_takes_the_gpu_that_it_has_and_turns_tf32_off(gpu):
    parcel = pickle.dumps(Network(nn.Linear(2, 2), (2,), 2, "cuda:1"))
    torch.backends.cudnn.allow_tf32 = True
    assert pickle.loads(parcel).device == CUDA
    assert not torch.backends.cudnn.allow_tf32
