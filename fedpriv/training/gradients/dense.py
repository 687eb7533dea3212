"""Forward and backward passes of a dense stack, written out for the CPU.

At these sizes a call into PyTorch costs as much as its arithmetic, so a step makes few calls and
allocates nothing. Each bias is the last column of its layer's matrix and meets an input of one.
"""

import math
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from fedpriv.mechanisms import gaussian
from fedpriv.models import Loss, Network
from fedpriv.models.stacks import DenseStack
from fedpriv.tasks.classification import cross_entropy
from fedpriv.training.persons import person_norms

_relu_backward = torch.ops.aten.threshold_backward.grad_input
_tanh_backward = torch.ops.aten.tanh_backward.grad_input


class _Batch:
    """Views of the scratch memory for one number of records."""

    def __init__(self, inputs: list[Tensor], errors: Tensor, units: list[int], count: int) -> None:
        self.inputs = [each[:count] for each in inputs]
        self.hidden = [each[:, :-1] for each in self.inputs[1:]]
        self.all_errors = errors[:count]
        self.errors = self.all_errors.split(units, dim=1)
        self.errors_transposed = [each.T for each in self.errors]
        self.logits = torch.empty(count, units[-1])
        self.rows = np.arange(count)
        self.input_arrays = [each.numpy() for each in self.inputs]
        self.error_arrays = [each.numpy() for each in self.errors]

    def squared_norms_of_sums(self, rows: slice, size: int) -> np.ndarray:
        """For each `size` of these records in a row, the squared norm of their summed gradient."""
        squares = np.zeros((rows.stop - rows.start) // size)
        for error, each in zip(self.error_arrays, self.input_arrays, strict=True):
            units, width = error.shape[1], each.shape[1]
            errors = error[rows].astype(np.float64).reshape(-1, size, units)
            inputs = each[rows].astype(np.float64).reshape(-1, size, width)
            if size * (units + width) <= units * width:
                # |Σ eᵢaᵢᵀ|² = Σ (eᵢ · eⱼ)(aᵢ · aⱼ), which needs no gradient to be multiplied out.
                left, right = errors @ errors.mT, inputs @ inputs.mT
            else:
                left = right = errors.mT @ inputs
            squares += np.einsum("pij,pij->p", left, right)
        return squares


class DenseLearner:
    """Trains its own copy of a dense stack's weights.

    With `fused`, `gradient` is `parameters` itself, so that accumulating −rate × gradient is a
    whole SGD step. The weights that only ever meet zero padding are then left out: `idle` lists
    their coordinates.
    """

    least_batch = 1

    def __init__(self, network: Network, stack: DenseStack, loss: Loss, *, fused: bool) -> None:
        self._stack, self._loss, self._input_shape = stack, loss, network.input_shape
        self._relu = [isinstance(each, nn.ReLU) for each in stack.activations]
        self._units = [linear.out_features for linear in stack.linears]
        self._widths = [linear.in_features for linear in stack.linears]
        self._bounds = list(pairwise([*(slot.offset for slot in network.slots), network.size]))
        idle = np.zeros((self._units[0], self._widths[0]), dtype=bool)
        if fused:
            idle[:] = True
            stack.unpadded(idle, network.input_shape)[:] = False
            self._widths[0] = math.prod(network.input_shape)
        self.idle = np.flatnonzero(idle)
        self.parameters = torch.empty(network.size - len(self.idle))
        self.gradient = self.parameters if fused else torch.empty_like(self.parameters)
        matrices = self._matrices(self.parameters)
        self._transposed = [matrix.T for matrix in matrices]
        self._weights = [matrix[:, :-1] for matrix in matrices]
        self._gradients = self._matrices(self.gradient)
        self._own_parts, self._gradient_parts = self._parts(matrices), self._parts(self._gradients)
        self._allocate(0)

    def begin(self, start: np.ndarray) -> None:
        for own, given in zip(self._own_parts, self._matching(start), strict=True):
            own[...] = given

    def update(self, start: np.ndarray) -> np.ndarray:
        """The change since `start`, as a new vector in the network's own layout."""
        trained = start.copy()
        for own, target in zip(self._own_parts, self._matching(trained), strict=True):
            target[...] = own
        trained -= start
        return trained

    def add_to_gradient(self, vector: np.ndarray) -> None:
        for own, given in zip(self._gradient_parts, self._matching(vector), strict=True):
            own += given

    def accumulate(
        self,
        x: np.ndarray,
        y: np.ndarray,
        scale: float,
        clip_norm: float | None,
        sizes: np.ndarray | None = None,
    ) -> None:
        """Add `scale` times the sum of the records' gradients, each clipped, to `gradient`.

        With `sizes`, so many records in a row are one person's, and are clipped as one.
        """
        batch = self._batch(len(y))
        inputs, errors = batch.inputs, batch.errors
        self._features[: len(y)] = x
        for index, hidden in enumerate(batch.hidden):
            torch.mm(inputs[index], self._transposed[index], out=hidden)
            (torch.relu_ if self._relu[index] else torch.tanh_)(hidden)
        torch.mm(inputs[-1], self._transposed[-1], out=batch.logits)
        self._output_error(batch, y)
        for index in reversed(range(len(batch.hidden))):
            error = torch.mm(errors[index + 1], self._weights[index + 1], out=errors[index])
            if self._relu[index]:
                _relu_backward(error, batch.hidden[index], 0, grad_input=error)
            else:
                _tanh_backward(error, batch.hidden[index], grad_input=error)
        if clip_norm is not None:
            # A record's gradient is an outer product, whose norm is the product of two norms.
            pairs = zip(batch.error_arrays, batch.input_arrays, strict=True)
            squares = sum(np.vecdot(error, error) * np.vecdot(each, each) for error, each in pairs)
            norms = np.sqrt(squares)
            if sizes is not None:
                norms = person_norms(norms, sizes, batch.squared_norms_of_sums)
            factors = gaussian.clip_factors(torch.from_numpy(norms), clip_norm)
            batch.all_errors.mul_(factors.unsqueeze(1))
        for total, error, each in zip(
            self._gradients, batch.errors_transposed, inputs, strict=True
        ):
            total.addmm_(error, each, alpha=scale)

    def _output_error(self, batch: _Batch, y: np.ndarray) -> None:
        error = batch.error_arrays[-1]
        if self._loss is cross_entropy:
            error[...] = batch.logits.softmax(1).numpy()
            error[batch.rows, y] -= 1
            return
        with torch.enable_grad():
            logits = batch.logits.detach().requires_grad_()
            total = self._loss(logits, torch.from_numpy(y)).sum()
            error[...] = torch.autograd.grad(total, logits)[0].numpy()

    def _batch(self, count: int) -> _Batch:
        if count > len(self._errors):
            self._allocate(count + count // 4)
        if count not in self._batches:
            self._batches[count] = _Batch(self._inputs, self._errors, self._units, count)
        return self._batches[count]

    def _allocate(self, capacity: int) -> None:
        self._inputs = [torch.zeros(capacity, width + 1) for width in self._widths]
        for each in self._inputs:
            each[:, -1] = 1
        self._errors = torch.empty(capacity, sum(self._units))
        self._batches: dict[int, _Batch] = {}
        features = self._inputs[0].numpy()[:, :-1]
        if len(self.idle):
            self._features = features.reshape(capacity, *self._input_shape)
        else:
            self._features = self._stack.unpadded(features, self._input_shape)

    def _matrices(self, vector: Tensor) -> list[Tensor]:
        shapes = [
            (units, width + 1) for units, width in zip(self._units, self._widths, strict=True)
        ]
        pieces = vector.split([math.prod(shape) for shape in shapes])
        return [piece.view(shape) for piece, shape in zip(pieces, shapes, strict=True)]

    def _parts(self, matrices: list[Tensor]) -> list[np.ndarray]:
        """Each layer's weight and bias, in the order of the network's slots."""
        parts = [part.numpy() for matrix in matrices for part in (matrix[:, :-1], matrix[:, -1:])]
        if len(self.idle):
            parts[0] = parts[0].reshape(-1, *self._input_shape)
        return parts

    def _matching(self, vector: np.ndarray) -> list[np.ndarray]:
        """The views of a network's flat vector that correspond to `_parts`."""
        parts = [
            vector[first:last].reshape(self._units[index // 2], -1)
            for index, (first, last) in enumerate(self._bounds)
        ]
        if len(self.idle):
            parts[0] = self._stack.unpadded(parts[0], self._input_shape)
        return parts
