"""The dense layers at the end of a model, and what their activation does."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np
import torch

from fedpriv.threat import Network, Streams
from fedpriv_attacks.dense_layers import Dense, dense_layers, inputs_and_logits

_SMALL, _LARGE = 1e-9, 1e3


@dataclass(frozen=True)
class Activation:
    kind: Literal["kinked", "ramp", "saturating"]
    """Its slope changes at 0 however small the input, as a ReLU's does; or its slope changes over
    a range, as a GELU's does; or it is flat on both sides, as a tanh is."""
    width: float = 1.0
    """If it saturates: half its rise, over its slope at 0."""
    leaks: bool = False
    """Inputs far below 0 still have a gradient."""


@dataclass(frozen=True)
class Head:
    """Two or more trained dense layers with biases, of which the last gives the outputs."""

    layers: tuple[Dense, ...]
    activation: Activation
    """The one after the first layer."""
    drops_units: bool
    """Dropout follows the first layer, so two equal units do not get equal gradients."""

    @property
    def first(self) -> Dense:
        return self.layers[0]

    @property
    def is_deep(self) -> bool:
        return len(self.layers) > 2

    def cleared(self, weights: np.ndarray) -> np.ndarray:
        """A copy in which these layers are 0."""
        return _cleared(weights, self.layers)

    def connect(
        self, weights: np.ndarray, outgoing: np.ndarray, *, last: float = 1.0, offset: float = 0.0
    ) -> None:
        """Make the outputs `outgoing` (outputs × first units) times the first layer's activations.

        In a deep head each output that is used passes through one unit of each later hidden layer,
        which `offset` keeps switched on. `last` is the part of the factor that the last layer has.
        """
        if not self.is_deep:
            self.layers[1].weights_in(weights)[:] = outgoing
            return
        room = min(layer.units for layer in self.layers[1:-1])
        outputs = np.flatnonzero(outgoing.any(axis=1))[:room]
        units = np.arange(len(outputs))
        self.layers[1].weights_in(weights)[units] = outgoing[outputs] / last
        self.layers[1].biases_in(weights)[units] = offset
        for layer in self.layers[2:-1]:
            layer.weights_in(weights)[units, units] = 1
        self.layers[-1].weights_in(weights)[outputs, units] = last


def find_head(network: Network) -> Head | None:
    """None unless the model ends in such layers, with an activation after the first."""
    layers = tuple(dense_layers(network))
    if len(layers) < 2 or layers[-1].units != network.num_classes:
        return None
    if any(a.units != b.inputs for a, b in pairwise(layers)) or not all(e.bias for e in layers):
        return None
    probe = _Probe(network.clone(), layers)
    activation = _classify(probe)
    return Head(layers, activation, probe.drops_units()) if activation else None


def _cleared(weights: np.ndarray, layers: tuple[Dense, ...]) -> np.ndarray:
    weights = np.array(weights, dtype=np.float32)
    for layer in layers:
        layer.weights_in(weights)[:] = 0
        layer.biases_in(weights)[:] = 0
    return weights


class _Probe:
    """Measures the activation, which a model may well apply as a bare function."""

    def __init__(self, network: Network, layers: tuple[Dense, ...]) -> None:
        self._network, self._layers = network, layers
        self._weights = _cleared(network.weights.cpu().numpy(), layers)
        self._x = torch.zeros(16, *network.input_shape)

    def __call__(self, value: float) -> float:
        self._load(value)
        with torch.no_grad():
            return float(inputs_and_logits(self._network, self._layers[1], self._x[:2])[0][0, 0])

    def drops_units(self) -> bool:
        self._load(1.0)
        module, seen = self._network.module, []
        second = module.get_submodule(self._layers[1].name)
        hook = second.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
        with hook, torch.no_grad(), Streams.from_seed(0).as_global():
            module.train()
            module(self._x.to(self._network.device))
        return bool((seen[0] != seen[0][0, 0]).any())

    def _load(self, value: float) -> None:
        self._layers[0].biases_in(self._weights)[:] = value
        self._network.load(self._weights)


def _classify(function: _Probe) -> Activation | None:
    near = function(_SMALL) / _SMALL, function(-_SMALL) / -_SMALL
    above = (function(2 * _LARGE) - function(_LARGE)) / _LARGE
    below = (function(-_LARGE) - function(-2 * _LARGE)) / _LARGE
    if function(0.0) == 0 and near[0] > 1.1 * near[1] >= 0:
        return Activation("kinked", leaks=near[1] > 0)
    if above > 1.1 * abs(below) + 0.01:
        return Activation("ramp", leaks=below > 1e-6)
    rise, slope = function(_LARGE) - function(-_LARGE), (function(0.01) - function(-0.01)) / 0.02
    if abs(above) + abs(below) < 1e-5 and rise > 0 and slope > 0:
        return Activation("saturating", width=rise / 2 / slope)
    return None
