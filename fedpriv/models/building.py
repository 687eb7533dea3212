"""From a scenario's `model` section to a checked network."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.nn.parameter import UninitializedParameter

from fedpriv.errors import InputError
from fedpriv.models.architectures import built_in
from fedpriv.models.network import Network
from fedpriv.models.pretrained import build_pretrained
from fedpriv.models.pretrained.stored import check_base
from fedpriv.scenario.schema import ModelConfig
from fedpriv.streams import Streams
from fedpriv.tasks import Classification, Task
from fedpriv.usercode import load_factory

MAX_PARAMETERS = 100_000_000


def build_network(
    config: ModelConfig,
    input_shape: tuple[int, ...],
    num_classes: int,
    streams: Streams,
    device: str = "auto",
    task: Task | None = None,
) -> Network:
    """The starting model. Equal streams give equal weights, on every device."""
    target = _choose_device(device)
    shape = tuple(int(side) for side in input_shape)
    task = replace(task or Classification(outputs=0), outputs=int(num_classes))
    key = "model.factory" if config.factory else "model"
    with streams.as_global("model"):
        module: nn.Module
        if config.pretrained:
            module = build_pretrained(config, shape, task, MAX_PARAMETERS)
            if sum(each.numel() for each in module.state_dict().values()) > MAX_PARAMETERS:
                raise _too_large("model.train", "Use train: lora, with a low rank.")
        else:
            module = _construct(config, shape, int(num_classes), key).cpu().float()
        changing: set[str] = set()
        if config.factory:
            changing = _try_out(module, shape, task)
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise InputError(f"{key}: the model has no trainable parameter. Unfreeze a layer.")
    if config.weights:
        _load_weights(module, config.weights)
    network = Network(module, shape, int(num_classes), target, changing, task)
    if not network.weights.isfinite().all():
        key = "model.weights" if config.weights else key
        raise InputError(f"{key}: some starting weights are NaN or infinite. Use finite ones.")
    if config.factory and target.type != "cpu":
        _try_on_device(network, streams)
    return network


def _choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= (found := torch.cuda.device_count()):
        raise InputError(f"device: PyTorch sees {found} CUDA devices, so no {name}. Use auto.")
    return device


def _try_on_device(network: Network, streams: Streams) -> None:
    """A model that works on the CPU may still make or keep tensors that stay there."""
    module = network.clone().module
    try:
        with streams.as_global("device trial"), torch.no_grad():
            for training in (False, True):
                module.train(training)
                module(network.task.probe_inputs(2, network.input_shape).to(network.device))
    except Exception as error:
        raise InputError(
            f"model.factory: the model runs on the CPU, but raised {type(error).__name__} on "
            f"{network.device}: {error}. Keep constants with register_buffer and make new tensors "
            "on the input's device, or set device: cpu."
        ) from error


def _construct(config: ModelConfig, shape: tuple[int, ...], classes: int, key: str) -> nn.Module:
    factory = load_factory(config.factory, key) if config.factory else None
    try:
        with _size_limit(key):
            module = factory(shape, classes) if factory else built_in(config, shape, classes)
    except InputError:
        raise
    except Exception as error:
        if factory is None or "allocate" in str(error):
            raise _too_large(key) from error
        raise InputError(
            f"{key}: the function raised {type(error).__name__}: {error}. "
            f"It is called as function({shape}, {classes})."
        ) from error
    if not isinstance(module, nn.Module):
        raise InputError(
            f"{key}: the function returned a {type(module).__name__}. Return a torch.nn.Module."
        )
    return module


@contextmanager
def _size_limit(key: str) -> Iterator[None]:
    """Count parameters as layers register them, which is before their memory is written to."""
    sizes: dict[int, int] = {}
    total = 0

    def count(module: nn.Module, name: str, parameter: Tensor) -> None:
        nonlocal total
        if not isinstance(parameter, UninitializedParameter):
            total += parameter.numel() - sizes.get(id(parameter), 0)
            sizes[id(parameter)] = parameter.numel()
        if total > MAX_PARAMETERS:
            raise _too_large(key)

    with register_module_parameter_registration_hook(count):
        yield


def _too_large(key: str, remedy: str = "Use narrower layers or smaller records.") -> InputError:
    return InputError(
        f"{key}: the model has more than the limit of {MAX_PARAMETERS:,} parameters. {remedy}"
    )


def _try_out(module: nn.Module, shape: tuple[int, ...], task: Task) -> set[str]:
    """Run the user's model on made-up records, and name the float buffers that training changes."""
    try:
        module.eval()
        with torch.no_grad():
            module(task.probe_inputs(2, shape))  # gives lazy layers their size
        trial = copy.deepcopy(module)
        trial.train()
        outputs = {count: trial(task.probe_inputs(count, shape)) for count in (2, 3)}
    except Exception as error:
        raise InputError(
            f"model.factory: the model raised {type(error).__name__} on a float32 batch of records "
            f"of the shape {shape}: {error}. Build it from the input_shape that it is given."
        ) from error
    wanted = "one logit for each class" if task.has_classes else "the task's outputs"
    for count, output in outputs.items():
        got = tuple(output.shape) if isinstance(output, Tensor) else f"a {type(output).__name__}"
        if got != (count, task.outputs):
            raise InputError(
                f"model.factory: for {count} records the model returned {got}. "
                f"Return {wanted}, as a tensor of the shape {(count, task.outputs)}."
            )
    if sum(parameter.numel() for parameter in module.parameters()) > MAX_PARAMETERS:
        raise _too_large("model.factory")
    after = dict(trial.named_buffers())
    return {
        name
        for name, before in module.named_buffers()
        if before.is_floating_point()
        and before.shape == after[name].shape
        and not torch.equal(before, after[name])
    }


def _load_weights(module: nn.Module, path: str) -> None:
    from safetensors import SafetensorError, safe_open

    expected = module.state_dict()
    try:
        with safe_open(path, framework="pt") as file:
            check_base(module, file.metadata(), path)
            names = file.keys()
            shapes = {name: tuple(file.get_slice(name).get_shape()) for name in names}
            _match(shapes, expected)
            module.load_state_dict({name: file.get_tensor(name) for name in names}, strict=False)
    except (OSError, SafetensorError) as error:
        raise InputError(
            f"model.weights: cannot read {path} as safetensors ({error}). Check the path, and save "
            "the file with safetensors.torch.save_model; pickled checkpoints are never loaded."
        ) from None


def _match(shapes: dict[str, tuple[int, ...]], expected: dict[str, Tensor]) -> None:
    remedy = "Use the model and data shape that the file was saved from."
    for name, shape in shapes.items():
        if name not in expected:
            raise InputError(f"model.weights: the model has no tensor {name!r}. {remedy}")
        if shape != (own := tuple(expected[name].shape)):
            raise InputError(
                f"model.weights: {name!r} has the shape {shape} in the file, but {own} in the "
                f"model. {remedy}"
            )
    # A file holds tied weights under one of their names only.
    given = {expected[name].data_ptr() for name in shapes}
    for name, tensor in expected.items():
        if tensor.data_ptr() not in given:
            raise InputError(f"model.weights: the file has no tensor {name!r}. {remedy}")
