"""Local training of several small clients as one computation, for a stack of dense layers.

Every tensor has the clients as its first axis. A client's shapes follow from its own size, and no
operation mixes two clients, so its update is the same in any group.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fedpriv.mechanisms import Recipe, Upload
from fedpriv.models import Loss, Network
from fedpriv.models.network import as_tensor
from fedpriv.models.stacks import DenseStack
from fedpriv.records import Records
from fedpriv.scenario.schema import TrainingConfig
from fedpriv.streams import Streams
from fedpriv.tasks.classification import cross_entropy
from fedpriv.training.factored import Factors, FirstLayer, aligned
from fedpriv.training.inputs import Inputs, products
from fedpriv.training.local import shuffled_batches
from fedpriv.training.optimizers import Optimizer

# Past these limits, training clients one by one is as fast.
_MOST_FACTORED_RECORDS = 192
_MOST_COPIED_BESIDE_FACTORS = 1 << 17
_MOST_COPIED = 1 << 15
_MOST_WORK = 512  # records processed in a turn; larger clients come in groups of one or two

_MOST_KEPT_BYTES = 96 << 20

_VECTOR = 64
"""PyTorch rounds the values after its last whole vector differently, so lengths are multiples."""


@dataclass(frozen=True)
class Shape:
    """The sizes to which a client's turn is padded. Clients of one shape can train together."""

    steps: int
    batch: int
    records: int
    is_factored: bool
    """The first layer's weight is shared, and each client's change to it is held as factors."""


class BatchedTrainer:
    """Takes the steps of `train_locally` without DP-SGD, on the network's device."""

    def __init__(self, network: Network, stack: DenseStack, records: Records) -> None:
        self._network, self._stack, self._records = network, stack, records
        self._kept: dict[bytes, Inputs] = {}
        """By their rows, the inputs of clients who use all their records in each turn."""
        self._room = _MOST_KEPT_BYTES
        units = stack.linears[0].out_features
        self._first = FirstLayer(units, network.input_shape, tuple(stack.margins))

    def shape(self, size: int, training: TrainingConfig) -> Shape | None:
        """For a client with so many records. None where batching would not pay."""
        if size == 0:
            return None
        steps = training.steps_per_round(size)
        batch = min(aligned(training.batch_size), _padded(size, 8))
        records = _padded(min(size, steps * training.batch_size), min(batch, 32))
        first, parameters = self._network.slots[0], self._network.size
        units, features = self._first.units, math.prod(self._first.input_shape)
        # Adam and weight decay do not keep the change a combination of the records.
        if (
            training.optimizer == "sgd"
            and not training.weight_decay
            and records <= min(_MOST_FACTORED_RECORDS, 2 * units * features // (units + features))
            and parameters - first.size <= _MOST_COPIED_BESIDE_FACTORS
            and parameters > _MOST_COPIED
        ):
            return Shape(steps, batch, records, is_factored=True)
        if parameters <= _MOST_COPIED and steps * batch <= _MOST_WORK:
            return Shape(steps, batch, records, is_factored=False)
        return None

    def train(
        self,
        start: np.ndarray,
        clients: Sequence[tuple[np.ndarray, Streams]],
        shape: Shape,
        recipe: Recipe,
        proximal_mu: float = 0.0,
    ) -> list[Upload]:
        """The update of each client, which is given by its rows of the records and its streams.

        An update may hold NaN.
        """
        device, training = self._network.device, recipe.training
        rows, places, shares = _draw_batches(clients, shape, training.batch_size)
        targets = as_tensor(self._records.y[rows.ravel()]).to(device)
        tensors = list(self._network.split(as_tensor(start).to(device, torch.float32)).values())
        is_bare = training.is_bare_sgd and not proximal_mu
        if shape.is_factored:
            inputs = self._inputs(rows, [len(own) <= shape.records for own, _ in clients])
            weight = _with_aligned_sides(self._first.cropped(tensors[0]))
            read, untrained = torch.stack([each.gram for each in inputs]), products(inputs, weight)
        else:
            read, untrained = self._features(rows, self._first.margins), None
        models = _Models(tensors, self._stack, read, untrained, fused=is_bare)
        optimizer = None if is_bare else Optimizer(models.parameters, training, proximal_mu)
        factors = as_tensor(shares * np.float32(-training.learning_rate if is_bare else 1))
        for batch, factor in zip(as_tensor(places).to(device), factors.to(device), strict=True):
            models.accumulate(batch.view(-1), targets, factor, recipe.loss)
            if optimizer:
                optimizer.step(models.gradient)
                models.gradient.zero_()
        if not shape.is_factored:
            return [Upload.whole(update) for update in models.changes().cpu().numpy()]
        factored = Factors(
            layer=self._first, inputs=inputs, errors=models.errors, rest=models.changes()
        )
        return [factored.upload(client) for client in range(len(clients))]

    def _features(self, rows: np.ndarray, margins: tuple[int, ...] = ()) -> Tensor:
        """Clients × records × features, on the device."""
        x = as_tensor(self._records.x).index_select(0, as_tensor(rows.ravel()))
        x = x.to(self._network.device, torch.float32)
        x = functional.pad(x, margins) if margins else x
        return _with_aligned_sides(x.view(*rows.shape, -1))

    def _inputs(self, rows: np.ndarray, recurs: Sequence[bool]) -> list[Inputs]:
        """Making a client's inputs costs as much as its steps, so they are kept while room lasts.

        A kept one has the bits of a new one, so it does not matter which worker had a client.
        """
        keys = [each.tobytes() for each in rows]
        new = [client for client, key in enumerate(keys) if key not in self._kept]
        made = Inputs.each_of(self._features(rows[new])) if new else []
        fresh = {keys[client]: inputs for client, inputs in zip(new, made, strict=True)}
        for client, inputs in zip(new, made, strict=True):
            if recurs[client] and inputs.nbytes <= self._room:
                self._kept[keys[client]] = inputs.detached()
                self._room -= inputs.nbytes
        return [fresh.get(key) or self._kept[key] for key in keys]


def _padded(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def _with_aligned_sides(matrices: Tensor) -> Tensor:
    rows, columns = (aligned(side) - side for side in matrices.shape[-2:])
    return functional.pad(matrices, (0, columns, 0, rows)) if rows or columns else matrices


def _draw_batches(
    clients: Sequence[tuple[np.ndarray, Streams]], shape: Shape, batch_size: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows that each client uses; and, by step, client and place in the batch, the position of
    a record among all those rows, and its share of the batch's mean. Padding has no share."""
    rows = np.empty((len(clients), shape.records), dtype=np.int64)
    places = np.zeros((shape.steps, len(clients), shape.batch), dtype=np.int64)
    sizes = []
    for client, (own, streams) in enumerate(clients):
        drawn = shuffled_batches(len(own), batch_size, streams.numpy("batches"))
        batches = list(islice(drawn, shape.steps))
        if len(own) > shape.records:  # only part of one epoch is used
            used = np.sort(np.concatenate(batches))
            own, batches = own[used], [used.searchsorted(batch) for batch in batches]
        rows[client, : len(own)], rows[client, len(own) :] = own, own[0]
        for step, batch in enumerate(batches):
            places[step, client, : len(batch)] = batch
        sizes.append([len(batch) for batch in batches])
    taken = np.array(sizes).T[:, :, None]
    shares = ((np.arange(shape.batch) < taken) / taken).astype(np.float32)[..., None]
    return rows, places + shape.records * np.arange(len(clients))[:, None], shares


class _Models:
    """Each client's copy of the model.

    A factored first weight is `shared + errorsᵀ @ inputs`. SGD, momentum and FedProx's term are
    linear, so they can act on `errors` as they would on the weight. With `fused`, `gradient` is
    `parameters` itself, so that accumulating −rate × gradient is a whole step.
    """

    def __init__(
        self,
        start: list[Tensor],
        stack: DenseStack,
        read: Tensor,
        untrained: Tensor | None,
        *,
        fused: bool,
    ) -> None:
        """`start` has each layer's weight and bias, and `read` each record's features.

        For a factored first weight, `untrained` has each record's product with the shared part,
        and `read` its inner products with the client's records.
        """
        self._read, self._untrained = read, untrained
        self._has_moved = False
        self._relu = [isinstance(each, nn.ReLU) for each in stack.activations]
        clients = len(read)
        start = [each if each.ndim == 2 else each[None] for each in start]
        if untrained is not None:
            start[0] = torch.zeros_like(untrained[0])
        self._shapes = [each.shape for each in start]
        # The units that padding adds have no weights, so they stay at zero.
        self._start = [_with_aligned_sides(each) for each in start]
        self._start[1::2] = [bias[:1] for bias in self._start[1::2]]
        lengths = [_padded(clients * each.numel(), _VECTOR) for each in self._start]
        self.parameters = read.new_zeros(sum(lengths))
        self.gradient = self.parameters if fused else torch.zeros_like(self.parameters)
        self._own, self._gradients = (
            [
                piece[: clients * each.numel()].view(clients, *each.shape)
                for piece, each in zip(flat.split(lengths), self._start, strict=True)
            ]
            for flat in (self.parameters, self.gradient)
        )
        for own, given in zip(self._own, self._start, strict=True):
            own.copy_(given)

    @property
    def errors(self) -> Tensor:
        return self._own[0]

    def changes(self) -> Tensor:
        """Each client's update as a row, in the network's order, without a factored weight."""
        parts = list(zip(self._own, self._start, self._shapes, strict=True))
        parts = parts[self._untrained is not None :]
        sizes = [shape.numel() for *_, shape in parts]
        changes = self.parameters.new_empty(len(self._read), sum(sizes))
        for (own, given, shape), piece in zip(parts, changes.split(sizes, dim=1), strict=True):
            rows, columns = shape
            torch.sub(
                own[:, :rows, :columns], given[:rows, :columns], out=piece.unflatten(1, shape)
            )
        return changes

    def accumulate(self, batch: Tensor, targets: Tensor, factors: Tensor, loss: Loss) -> None:
        """Add the gradients of these records, each times its factor, to `gradient`."""
        weights, biases = self._own[::2], self._own[1::2]

        def taken(values: Tensor) -> Tensor:
            return values.flatten(0, 1).index_select(0, batch).view(*factors.shape[:2], -1)

        if self._untrained is None:
            read = [taken(self._read)]
            output = torch.baddbmm(biases[0], read[0], weights[0].mT)
        else:
            read, output = [self._read], taken(self._untrained).add_(biases[0])
            if self._has_moved:
                output.baddbmm_(taken(self._read), weights[0])
        self._has_moved = True
        for is_relu, weight, bias in zip(self._relu, weights[1:], biases[1:], strict=True):
            read.append(output.relu_() if is_relu else output.tanh_())
            output = torch.baddbmm(bias, output, weight.mT)
        width = self._shapes[-1][1]
        outputs = output.flatten(0, 1)[:, :width]
        error = _output_errors(outputs, targets.index_select(0, batch), loss)
        error = functional.pad(error, (0, output.shape[2] - width)).view_as(output) * factors
        for layer in reversed(range(len(weights))):
            below = error @ weights[layer] if layer else None  # before a fused step moves it
            self._gradients[2 * layer + 1] += error.sum(1, keepdim=True)
            if layer == 0 and self._untrained is not None:
                self._gradients[0].flatten(0, 1).index_add_(0, batch, error.flatten(0, 1))
            else:
                self._gradients[2 * layer].baddbmm_(error.mT, read[layer])
            if below is not None:
                hidden = read[layer]
                if self._relu[layer - 1]:
                    error = torch.ops.aten.threshold_backward.default(below, hidden, 0)
                else:
                    error = below.mul_(1 - hidden * hidden)


def _output_errors(outputs: Tensor, targets: Tensor, loss: Loss) -> Tensor:
    """The gradient of each record's loss with respect to its outputs."""
    if loss is cross_entropy:
        return outputs.softmax(1).scatter_(1, targets[:, None], -1.0, reduce="add")
    count = len(outputs)
    rows = torch.arange(_padded(count, _VECTOR), device=outputs.device).clamp_(max=count - 1)
    with torch.enable_grad():
        padded = outputs[rows].requires_grad_()
        return torch.autograd.grad(loss(padded, targets[rows]).sum(), padded)[0][:count]
