"""What reaches the first dense layer: the record itself, or what convolutions make of it."""

import math
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from fedpriv.threat import Network, Streams
from fedpriv_attacks.dense_layers import direct_input, inputs_and_logits
from fedpriv_attacks.tampering.head import Head

# A convolution's outputs are kept where ReLU, tanh and their like lose nothing.
MEAN, DEVIATION = 0.5, 0.15
_FEATURES_PER_VALUE = 1.25
_LEAST_SHARED = 8
_CHUNK = 256
_BLUR, _LEAST_BLURRED = 0.5, 5
_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.GroupNorm)

Convolution = nn.Conv1d | nn.Conv2d | nn.Conv3d


class Features:
    """The layers before the head, with weights that keep as much of a record as they can.

    Convolutions get random filters. Where pooling leaves fewer features than a record has values,
    several filter sets are needed. They differ in the last convolution only, and there not in the
    first few channels, so the `shared` features tell which readings are of one record.
    """

    def __init__(self, network: Network, head: Head, sample: np.ndarray, streams: Streams) -> None:
        self.head, self.sample = head, sample
        self._network, self._streams = network.clone(), streams
        self._direct = direct_input(self._network, head.first)
        self._start = head.cleared(network.weights.cpu().numpy())
        self._bases: dict[int, np.ndarray] = {}

    @property
    def are_records(self) -> bool:
        """A record's features are its own values, flat."""
        return self._direct is not None

    @cached_property
    def sets_needed(self) -> int:
        """How many filter sets it takes to determine a record."""
        if self.are_records:
            return 1
        sets = self._sets_to_determine()
        return sets if sets > 1 and 0 < len(self._same_in_all) < self.head.first.inputs else 1

    def _sets_to_determine(self) -> int:
        return math.ceil(_FEATURES_PER_VALUE * self.sample[0].size / self.head.first.inputs)

    @cached_property
    def shared(self) -> np.ndarray | slice:
        """The features that are the same in every filter set that is used."""
        return slice(None) if self.sets_needed == 1 else self._same_in_all

    @property
    def smooth(self) -> np.ndarray | slice:
        """The features that change little when the record does, so that it can be solved for."""
        return slice(None)

    @cached_property
    def _same_in_all(self) -> np.ndarray:
        one, other = (self.of(self.sample[:8], filters) for filters in (0, 1))
        return np.flatnonzero((one == other).all(axis=0) & one.std(axis=0).astype(bool))

    def weights(self, filters: int = 0) -> np.ndarray:
        """A new model with this filter set, and with a head of zeros."""
        if filters not in self._bases:
            self._bases[filters] = self._start if self.are_records else self._with_filters(filters)
        return self._bases[filters].copy()

    def network(self, filters: int) -> Network:
        network = self._network.clone()
        network.load(self.weights(filters))
        return network

    def of(self, x: np.ndarray, filters: int = 0) -> np.ndarray:
        """Records × features."""
        if self.are_records:
            return x.reshape(len(x), -1).astype(np.float64)
        self._network.load(self.weights(filters))
        with torch.no_grad():
            parts = [
                inputs_and_logits(self._network, self.head.first, each)[0].cpu()
                for each in torch.tensor(x).split(_CHUNK)
            ]
        return torch.cat(parts).double().numpy()

    def write(self, weights: np.ndarray, rows: np.ndarray, biases: np.ndarray) -> None:
        """Give the first so many units these weights on the `shared` features, and these biases."""
        first, columns = self.head.first, self.shared
        if self._direct is not None:
            columns, rows = self._direct.columns, rows / self._direct.scale
            biases = biases - rows @ self._direct.offset
        first.weights_in(weights)[: len(rows), columns] = rows
        first.biases_in(weights)[: len(rows)] = biases

    def sums(self, change: np.ndarray) -> np.ndarray:
        """For each unit: a weighted sum of records' features, and last the sum of the weights."""
        rows = self.head.first.weights_in(change).astype(np.float64)
        biases = self.head.first.biases_in(change).astype(np.float64)[:, None]
        if self._direct is not None:
            direct = self._direct
            rows = (rows[:, direct.columns] - biases * direct.offset) / direct.scale
        return np.hstack([rows, biases])

    def _with_filters(self, filters: int) -> np.ndarray:
        network = self._network
        network.load(self._start)
        layers = trained_convolutions(network)
        for number, layer in enumerate(layers):
            weight = layer.get_parameter("weight").data
            weight.copy_(torch.randn(weight.shape, generator=self._streams.torch(number)))
            if filters and layer is layers[-1]:
                kept = math.ceil(_LEAST_SHARED * len(weight) / self.head.first.inputs)
                stream = self._streams.torch(number, filters)
                weight[kept:] = torch.randn(weight[kept:].shape, generator=stream)
            if layer is layers[0] and len(layers) > 1:
                _blur(weight)
        hooks = [layer.register_forward_hook(_standardise) for layer in layers]
        norms = [each for each in network.module.modules() if isinstance(each, _NORMS)]
        hooks += [each.register_forward_pre_hook(_standardise_norm) for each in norms]
        try:
            with torch.no_grad():
                network.module.eval()(torch.tensor(self.sample[:64], device=network.device))
        finally:
            for hook in hooks:
                hook.remove()
        return network.weights.cpu().numpy().copy()


def trained_convolutions(network: Network) -> list[Convolution]:
    layers = (each for each in network.module.modules() if isinstance(each, Convolution))
    return [each for each in layers if each.weight.requires_grad]


def _standardise(layer: nn.Module, _: object, output: Tensor) -> Tensor:
    """Rescale a convolution's own weights, and give what it outputs with them."""
    assert isinstance(layer, Convolution)
    axes = [axis for axis in range(output.ndim) if axis != 1]
    scale = DEVIATION / output.std(axes, keepdim=True).clamp(min=1e-6)
    layer.weight.data *= scale.transpose(0, 1)
    if layer.bias is None or not layer.bias.requires_grad:
        return output * scale
    shift = MEAN - output.mean(axes, keepdim=True) * scale
    layer.bias.data.mul_(scale.flatten()).add_(shift.flatten())
    return output * scale + shift


def _standardise_norm(layer: nn.Module, given: tuple[Tensor, ...]) -> None:
    """The same range after a normalisation, whose running statistics become a typical batch's."""
    axes = [axis for axis in range(given[0].ndim) if axis != 1]
    values = {"weight": DEVIATION, "bias": MEAN}
    for name, parameter in layer.named_parameters():
        if parameter.requires_grad:
            parameter.data.fill_(values[name])
    statistics = {"running_mean": given[0].mean(axes), "running_var": given[0].var(axes)}
    for name, buffer in layer.named_buffers():
        if name in statistics:
            buffer.copy_(statistics[name])


def _blur(weight: Tensor) -> None:
    """Under smoother first filters, a search for the record meets far fewer local minima."""
    for axis in range(2, weight.ndim):
        if weight.shape[axis] >= _LEAST_BLURRED:
            taps = weight.movedim(axis, 0)
            before = _BLUR * taps
            taps[1:] += before[:-1]
            taps[:-1] += before[1:]
