"""Each record's gradient for any model, in the cheapest form that gives its norm and a sum."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedpriv.models import Loss, Network
from fedpriv.models.stacks import Step, is_standard, streamlined
from fedpriv.training.gradients.ragged import Ragged
from fedpriv.training.gradients.tracing import BATCH_NORMS, proven_forward
from fedpriv.training.persons import ROUND_OFF

_FEW_CHANNELS = 3  # below this, a gather beats copying such short runs
# A float32 norm comes out too low as it gets longer: by 0.3% for an embedding of 40 million values.
_LONGEST_SUM = 1 << 16
# Float32 inner products err by up to 1e-5 of their terms, and cancellation magnifies that.
_MOST_CANCELLATION = 32


@dataclass(frozen=True)
class Explicit:
    """One parameter's gradients, as records × the parameter's shape."""

    gradients: Tensor

    def explicit(self) -> Tensor:
        return self.gradients

    def squared_norms(self) -> Tensor:
        rows = self.gradients.unsqueeze(-1)
        if rows.shape[1:].numel() <= _LONGEST_SUM:
            return torch.linalg.vector_norm(rows, dim=tuple(range(1, rows.dim()))).square()
        blocks = rows.flatten(1).split(_LONGEST_SUM, dim=1)
        return (
            torch.stack([torch.linalg.vector_norm(each, dim=1) for each in blocks]).square().sum(0)
        )

    def weighted_sum(self, factors: Tensor) -> Tensor:
        return torch.tensordot(factors, self.gradients, dims=1)

    def summed(self, rows: slice, size: int) -> "Explicit":
        """The sum of each `size` of these records in a row, in float64."""
        return Explicit(self.gradients[rows].unflatten(0, (-1, size)).sum(1, dtype=torch.float64))


@dataclass(frozen=True)
class Factored:
    """A weight's gradients as sums of outer products over positions, never multiplied out."""

    errors: Tensor  # records × positions × units
    inputs: Tensor  # records × positions × width
    window: tuple[int, ...] = ()  # a convolution's width, as height × width × channels

    def explicit(self) -> Tensor:
        return self._shaped(self.errors.mT @ self.inputs)

    def squared_norms(self) -> Tensor:
        """Where positions cancel each other, a bound that also covers the round-off of a sum."""
        grams = _overlaps(self.errors, self.inputs)
        squares = grams.sum((1, 2))
        if grams.shape[1] == 1:
            return squares
        lengths = grams.diagonal(0, 1, 2).sqrt().sum(1)
        cancels = lengths.square() > _MOST_CANCELLATION * squares
        if cancels.any():
            exact = _overlaps(self.errors[cancels].double(), self.inputs[cancels].double())
            norms = exact.sum((1, 2)).clamp_(min=0).sqrt() + ROUND_OFF * lengths[cancels]
            squares[cancels] = norms.square().to(squares.dtype)
        return squares

    def weighted_sum(self, factors: Tensor) -> Tensor:
        errors = (self.errors * factors.view(-1, 1, 1)).flatten(0, 1)
        return self._shaped(errors.T @ self.inputs.flatten(0, 1))

    def summed(self, rows: slice, size: int) -> "Factored | Explicit":
        """As `Explicit.summed`: the records' positions become positions of one gradient."""
        errors, inputs = (
            each[rows].double().unflatten(0, (-1, size)).flatten(1, 2)
            for each in (self.errors, self.inputs)
        )
        return Factored(errors, inputs, self.window).cheapest()

    def cheapest(self) -> "Factored | Explicit":
        positions, units = self.errors.shape[1:]
        width = self.inputs.shape[2]
        return self if positions * (units + width) <= units * width else Explicit(self.explicit())

    def _shaped(self, matrix: Tensor) -> Tensor:
        return matrix.unflatten(-1, self.window).movedim(-1, -3) if self.window else matrix


def _overlaps(errors: Tensor, inputs: Tensor) -> Tensor:
    """For each record, the inner products of its positions' gradients."""
    return (errors @ errors.mT) * (inputs @ inputs.mT)


Gradients = Explicit | Factored | Ragged
# A method gives one entry for each of `network.parameters`: None where the batch left it unused.
Method = Callable[[Tensor, Tensor], list[Gradients | None]]


class Layerwise:
    """From each layer's input and its output's gradient, after a single backward pass.

    The records go through together, so this raises unless their graph is proved to keep them
    apart. The other two methods give the model one record at a time.
    """

    def __init__(self, network: Network, loss: Loss) -> None:
        self._parameters, self._loss = network.parameters, loss
        self._forward: Step = proven_forward(network)
        self._may_overwrite = not is_standard(network.module)
        if not self._may_overwrite:
            self._forward = streamlined(network.module, network.input_shape)
        self._layers = [
            layer
            for layer in network.module.modules()
            if any(each.requires_grad for each in layer.parameters(recurse=False))
        ]

    def __call__(self, x: Tensor, y: Tensor) -> list[Gradients | None]:
        calls: list[tuple[nn.Module, Tensor, Tensor]] = []

        def remember(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
            if output.requires_grad:
                calls.append((layer, inputs[0].detach(), output))
            # An in-place ReLU would otherwise turn the remembered output into its own.
            return output.clone() if self._may_overwrite else output

        with ExitStack() as hooks:
            for layer in self._layers:
                hooks.enter_context(layer.register_forward_hook(remember, prepend=True))
            total = self._loss(self._forward(x), y).sum()
        errors = torch.autograd.grad(total, [call[2] for call in calls], allow_unused=True)
        uses: dict[Tensor, list[Gradients]] = defaultdict(list)
        for (layer, inputs, _), error in zip(calls, errors, strict=True):
            if error is not None:
                for parameter, gradients in layer_gradients(layer, inputs, error):
                    uses[parameter].append(gradients)
        return [_merged(uses[parameter]) for parameter in self._parameters]


def _merged(uses: list[Gradients]) -> Gradients | None:
    """Tied weights and layers run twice: the norm is that of the uses' sum."""
    if len(uses) > 1:
        return Explicit(torch.stack([use.explicit() for use in uses]).sum(0))
    return uses[0] if uses else None


def layer_gradients(
    layer: nn.Module, inputs: Tensor, error: Tensor
) -> Iterator[tuple[Tensor, Gradients]]:
    """The gradients of the layer's parameters, for each entry of the first axis."""
    count = len(inputs)
    if type(layer) is nn.Linear:
        errors = error.reshape(count, -1, layer.out_features)
        weight = Factored(errors, inputs.reshape(count, -1, layer.in_features))
    elif type(layer) is nn.Conv2d and _is_simple(layer):
        errors = error.permute(0, 2, 3, 1).reshape(count, -1, layer.out_channels)
        patches = _patches(layer, inputs).view(*errors.shape[:2], -1)
        weight = Factored(errors, patches, (*layer.kernel_size, layer.in_channels))
    elif type(layer) is nn.Embedding:
        yield layer.weight, Explicit(_embedding_gradients(layer, inputs, error))
        return
    elif isinstance(layer, BATCH_NORMS):
        yield from _frozen_batch_norm_gradients(layer, inputs, error)
        return
    else:
        from opacus.grad_sample import GradSampleModule

        sampler = GradSampleModule.GRAD_SAMPLERS[type(layer)]
        with torch.no_grad():
            found = sampler(layer, [inputs.contiguous()], error.contiguous())
        yield from ((parameter, Explicit(each)) for parameter, each in found.items())
        return
    if layer.weight.requires_grad:
        yield layer.weight, weight.cheapest()
    if layer.bias is not None:
        yield layer.bias, Explicit(errors.sum(1))


def _embedding_gradients(layer: nn.Embedding, inputs: Tensor, error: Tensor) -> Tensor:
    """Opacus's rule ignores `padding_idx` and `scale_grad_by_freq`."""
    count, (rows, width) = len(inputs), layer.weight.shape
    # Each record gets its own copy of the table, in one table that is `count` times as long.
    starts = rows * torch.arange(count, device=inputs.device).unsqueeze(1)
    gradients = torch.ops.aten.embedding_dense_backward(
        error.reshape(count, -1, width),
        inputs.reshape(count, -1) + starts,
        count * rows,
        -1,
        layer.scale_grad_by_freq,
    ).view(count, rows, width)
    if layer.padding_idx is not None:
        gradients[:, layer.padding_idx] = 0
    return gradients


def _frozen_batch_norm_gradients(
    layer: nn.modules.batchnorm._BatchNorm, inputs: Tensor, error: Tensor
) -> Iterator[tuple[Tensor, Gradients]]:
    """With fixed statistics, the layer is one scale and one shift for each channel."""
    scaled = functional.batch_norm(inputs, layer.running_mean, layer.running_var, eps=layer.eps)
    for parameter, terms in ((layer.weight, error * scaled), (layer.bias, error)):
        if parameter is not None:
            yield parameter, Explicit(terms.reshape(*terms.shape[:2], -1).sum(2))


def _is_simple(layer: nn.Conv2d) -> bool:
    return layer.groups == 1 and layer.padding_mode == "zeros" and isinstance(layer.padding, tuple)


def _patches(layer: nn.Conv2d, inputs: Tensor) -> Tensor:
    """For each record, what each output position sees, as height × width × channels."""
    rows, columns = map(int, layer.padding)
    if rows or columns:
        inputs = functional.pad(inputs, (columns, columns, rows, rows))
    images = inputs.permute(0, 2, 3, 1).contiguous()
    if layer.in_channels >= _FEW_CHANNELS:
        return _windows(layer, images).contiguous()
    places = torch.arange(images[0].numel(), device=images.device).view_as(images[:1])
    return images.flatten(1).index_select(1, _windows(layer, places).flatten())


def _windows(layer: nn.Conv2d, view: Tensor) -> Tensor:
    for axis in (0, 1):
        reach = layer.dilation[axis] * (layer.kernel_size[axis] - 1) + 1
        view = view.unfold(axis + 1, reach, layer.stride[axis])[..., :: layer.dilation[axis]]
    return view.movedim(3, -1)


class Vectorised:
    """The whole model mapped over single records, for parameters that no layer's rule covers."""

    def __init__(self, network: Network, loss: Loss) -> None:
        self._module, self._loss = network.module, loss
        pairs = zip(network.slots, network.parameters, strict=False)
        self._weights = {slot.name: parameter.detach() for slot, parameter in pairs}

    def __call__(self, x: Tensor, y: Tensor) -> list[Gradients | None]:
        def loss(weights: dict[str, Tensor], record: Tensor, label: Tensor) -> Tensor:
            logits = torch.func.functional_call(self._module, weights, record[None].clone())
            return self._loss(logits, label[None]).sum()

        each_record = torch.vmap(torch.func.grad(loss), (None, 0, 0), randomness="different")
        with warnings.catch_warnings(), torch.no_grad(), ExitStack() as restore:
            # functional_call fails to put back the parameters of a layer that has two names.
            for layer in self._module.modules():
                restore.callback(layer._parameters.update, dict(layer._parameters))
            warnings.filterwarnings("ignore", "There is a performance drop")
            found = each_record(self._weights, x, y)
        return [Explicit(found[name]) for name in self._weights]


class OneByOne:
    """One backward pass a record: slow, but right for every model, and so the reference."""

    def __init__(self, network: Network, loss: Loss) -> None:
        self._module, self._parameters, self._loss = network.module, network.parameters, loss

    def __call__(self, x: Tensor, y: Tensor) -> list[Gradients | None]:
        records = [
            torch.autograd.grad(
                self._loss(self._module(record.clone()), label).sum(),
                self._parameters,
                materialize_grads=True,
            )
            for record, label in zip(x.split(1), y.split(1), strict=True)
        ]
        return [
            Explicit(torch.stack([each.to_dense() for each in column]))
            for column in zip(*records, strict=True)
        ]
