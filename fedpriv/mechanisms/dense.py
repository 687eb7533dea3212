"""Forward and backward passes of a dense stack, written out: autograd would double their cost."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fedpriv.mechanisms import gaussian
from fedpriv.models import Loss, Network
from fedpriv.models.losses import cross_entropy
from fedpriv.models.stacks import DenseStack

_relu_backward = torch.ops.aten.threshold_backward.default
_tanh_backward = torch.ops.aten.tanh_backward.default


@dataclass(frozen=True, slots=True)
class _Layer:
    weight: Tensor
    transposed: Tensor
    bias: Tensor
    weight_gradient: Tensor
    bias_gradient: Tensor


class DenseLearner:
    """Trains a copy of a dense stack's weights.

    With `fused`, `gradient` is `parameters` itself, so that accumulating −rate × gradient is a
    whole SGD step. The weights that only ever meet zero padding are then left out: `idle` lists
    their coordinates.
    """

    def __init__(self, network: Network, stack: DenseStack, loss: Loss, *, fused: bool) -> None:
        self._stack, self._loss, self._input_shape = stack, loss, network.input_shape
        self._relu = [isinstance(each, nn.ReLU) for each in stack.activations]
        self._margins = () if fused else stack.margins
        shapes = [tuple(linear.weight.shape) for linear in stack.linears]
        self._full_shape, self._size = shapes[0], network.size
        idle = torch.zeros(shapes[0], dtype=torch.bool)
        if fused:
            stack.unpadded(idle.fill_(True), network.input_shape).fill_(False)
            shapes[0] = (shapes[0][0], math.prod(network.input_shape))
        self.idle = np.flatnonzero(idle.numpy())
        self.parameters = torch.empty(network.size - len(self.idle), device=network.device)
        self.gradient = self.parameters if fused else torch.empty_like(self.parameters)
        sizes = [size for units, width in shapes for size in (units * width, units)]
        values, gradients = self.parameters.split(sizes), self.gradient.split(sizes)
        self._layers = [
            _Layer(
                weight := values[2 * index].view(shape),
                weight.T,
                values[2 * index + 1],
                gradients[2 * index].view(shape),
                gradients[2 * index + 1],
            )
            for index, shape in enumerate(shapes)
        ]
        self._first = self.parameters[: sizes[0]]
        self._rest = self.parameters[sizes[0] :]
        self._minus_one = torch.full((1, 1), -1.0, device=network.device)

    def begin(self, start: Tensor) -> None:
        for own, given in self._matching(start):
            own.copy_(given)

    def update(self, start: Tensor) -> Tensor:
        """The change since `start`, as a new vector in the network's own layout."""
        change = torch.zeros(self._size, device=start.device)
        pairs = zip(self._matching(start), self._matching(change), strict=True)
        for (own, given), (_, target) in pairs:
            torch.sub(own, given, out=target)
        return change

    def accumulate(self, x: Tensor, y: Tensor, scale: float, clip_norm: float | None) -> None:
        """Add `scale` times the sum of the records' gradients, each clipped, to `gradient`."""
        layers = self._layers
        inputs = [(functional.pad(x, self._margins) if self._margins else x).flatten(1)]
        for layer, relu in zip(layers, self._relu, strict=False):
            hidden = torch.addmm(layer.bias, inputs[-1], layer.transposed)
            inputs.append(hidden.relu_() if relu else hidden.tanh_())
        logits = torch.addmm(layers[-1].bias, inputs[-1], layers[-1].transposed)
        errors = [self._loss_gradient(logits, y)]
        for index in range(len(layers) - 1, 0, -1):
            error, hidden = torch.mm(errors[0], layers[index].weight), inputs[index]
            relu = self._relu[index - 1]
            errors.insert(
                0, _relu_backward(error, hidden, 0) if relu else _tanh_backward(error, hidden)
            )
        if clip_norm is not None:
            # A record's weight gradient is an outer product, whose norm is the product of norms.
            error_norms = torch.stack([torch.linalg.vector_norm(each, dim=1) for each in errors])
            input_norms = torch.stack([torch.linalg.vector_norm(each, dim=1) for each in inputs])
            squares = error_norms.square_() * input_norms.square_().add_(1)
            factors = gaussian.clip_factors(squares.sum(0).sqrt_(), clip_norm).unsqueeze(1)
            for error in errors:
                error.mul_(factors)
        for layer, error, hidden in zip(layers, errors, inputs, strict=True):
            layer.weight_gradient.addmm_(error.T, hidden, alpha=scale)
            layer.bias_gradient.add_(error.sum(0), alpha=scale)

    def _loss_gradient(self, logits: Tensor, y: Tensor) -> Tensor:
        if self._loss is cross_entropy:
            minus_ones = self._minus_one.expand(len(y), 1)
            return logits.softmax(1).scatter_add_(1, y.unsqueeze(1), minus_ones)
        with torch.enable_grad():
            losses = self._loss(logits.requires_grad_(), y)
            return torch.autograd.grad(losses.sum(), logits)[0].clone()

    def _matching(self, vector: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Views of `parameters`, each with the part of a network's vector that it stands for."""
        if not len(self.idle):
            return [(self.parameters, vector)]
        boundary = math.prod(self._full_shape)
        live = self._stack.unpadded(vector[:boundary], self._input_shape)
        return [(self._first.view(live.shape), live), (self._rest, vector[boundary:])]
