"""Find a model's dense layers, whose gradients are sums of their inputs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from fedpriv.threat import Network, Slot, streamlined


@dataclass(frozen=True)
class Dense:
    """A trained `nn.Linear` that runs once a pass, on one vector for each record."""

    name: str
    weight: Slot
    bias: Slot | None

    @property
    def units(self) -> int:
        return self.weight.shape[0]

    @property
    def inputs(self) -> int:
        return self.weight.shape[1]

    def weights_in(self, vector: np.ndarray) -> np.ndarray:
        """A units × inputs view of a flat vector."""
        return vector[self.weight.span].reshape(self.weight.shape)

    def biases_in(self, vector: np.ndarray) -> np.ndarray:
        assert self.bias is not None
        return vector[self.bias.span]


def dense_layers(network: Network) -> list[Dense]:
    """In the order in which they run."""
    linears = {n: each for n, each in network.module.named_modules() if isinstance(each, nn.Linear)}
    calls: list[tuple[str, int]] = []
    hooks = [
        each.register_forward_pre_hook(lambda _, given, n=name: calls.append((n, given[0].ndim)))
        for name, each in linears.items()
    ]
    try:
        network.logits(torch.zeros(2, *network.input_shape))
    finally:
        for hook in hooks:
            hook.remove()
    slots = {slot.name: slot for slot in network.slots}
    names = [name for name, _ in calls]
    layers = []
    for name, dimensions in calls:
        weight, bias = (slots.get(f"{name}.{part}".lstrip(".")) for part in ("weight", "bias"))
        if weight and dimensions == 2 and names.count(name) == 1:
            layers.append(Dense(name, weight, bias))
    return layers


def inputs_and_logits(network: Network, layer: Dense, x: Tensor) -> tuple[Tensor, Tensor]:
    """What reaches the layer and what leaves the model, both differentiable."""
    forward = streamlined(network.module.eval(), network.input_shape)
    with _tapped(network.module.get_submodule(layer.name)) as seen:
        logits = forward(x.to(network.device, copy=True))
    return seen[0], logits


@contextmanager
def _tapped(module: nn.Module) -> Iterator[list[Tensor]]:
    seen: list[Tensor] = []
    with module.register_forward_pre_hook(lambda _, given: seen.append(given[0])):
        yield seen


@dataclass(frozen=True, eq=False)
class DirectInput:
    """Where each of a record's values lies among a layer's inputs, and how it was scaled."""

    columns: np.ndarray
    offset: np.ndarray
    scale: np.ndarray

    def records(self, inputs: np.ndarray) -> np.ndarray:
        """Flat records from the layer's inputs at `columns`."""
        return (inputs - self.offset) / self.scale


def direct_input(network: Network, layer: Dense) -> DirectInput | None:
    """None unless the layer gets the record itself: padded, reordered or normalised at most."""
    size = int(np.prod(network.input_shape))
    ramp = np.arange(size) / size
    check = np.sin(np.arange(size)) ** 2
    probes = torch.tensor(np.stack([np.zeros(size), np.ones(size), ramp, check])).float()
    with torch.no_grad():
        seen = inputs_and_logits(network, layer, probes.view(-1, *network.input_shape))[0]
    zero, one, ramped, checked = seen.cpu().double().numpy()
    live = np.flatnonzero(one != zero)
    if len(live) != size:
        return None
    columns = live[np.argsort((ramped - zero)[live] / (one - zero)[live])]
    found = DirectInput(columns, zero[columns], (one - zero)[columns])
    return found if np.allclose(found.records(checked[columns]), check, atol=1e-4) else None
