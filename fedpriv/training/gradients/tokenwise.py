"""Per-record gradients of a pretrained model, with or without LoRA, from one backward pass."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.autograd.graph import GradientEdge, get_gradient_edge
from torch.nn import functional

from fedpriv.errors import RunError
from fedpriv.models import Loss, Network
from fedpriv.models.layout import current_layout
from fedpriv.training.gradients.known_models import is_known_pretrained, type_name
from fedpriv.training.gradients.per_record import Explicit, Factored, Gradients, layer_gradients
from fedpriv.training.gradients.ragged import Products, Ragged
from fedpriv.training.gradients.tracing import UnprovenError, refuse_batch_statistics


@dataclass(frozen=True)
class _Call:
    """One call of a layer that has trained parameters."""

    layer: nn.Module
    inputs: Tensor
    records: Tensor
    """The record numbers along the leading axes of `inputs`; -1 marks padding."""
    count: int
    """The number of records in the batch."""

    def products(self, left: Tensor, right: Tensor) -> Products:
        """`right` has one more axis than there are of positions; `left` too, unless it is ids."""
        positions = right.shape[:-1]
        records = self.records.view(
            *self.records.shape, *[1] * (len(positions) - self.records.dim())
        )
        last = len(positions) - 1
        return Products.by_record(
            left.flatten(0, last),
            right.flatten(0, last),
            records.expand(positions).flatten(),
            self.count,
        )

    def sums(self, terms: Tensor, shape: torch.Size) -> Explicit:
        """Add up, for each record, a parameter's gradients at each position."""
        records = self.records.flatten()
        terms = terms.reshape(len(records), -1, shape.numel()).sum(1)
        total = terms.new_zeros(self.count + 1, shape.numel())  # the last row takes the padding
        total.index_put_((records,), terms, accumulate=True)
        return Explicit(total[:-1].view(self.count, *shape))


_Rule = Callable[[_Call, Tensor], Iterator[tuple[Tensor, Products | Explicit]]]


class Tokenwise:
    """From each layer's input and its output's gradient, position by position.

    The model may trim, group or pack the batch's sequences, if it says so with `laid_out`. The
    records go through together, so this raises unless the model is known to keep them apart.
    """

    def __init__(self, network: Network, loss: Loss) -> None:
        self._module, self._parameters, self._loss = network.module, network.parameters, loss
        if not is_known_pretrained(network.module):
            raise UnprovenError("the architecture is not known to treat records alone")
        self._rules = {
            layer: rule
            for layer in network.module.modules()
            if any(each.requires_grad for each in layer.parameters(recurse=False))
            and (rule := _rule(layer))
        }
        covered = {each for layer in self._rules for each in layer.parameters(recurse=False)}
        if not covered.issuperset(self._parameters):
            raise UnprovenError("a trained parameter belongs to no layer that has a rule")

    def __call__(self, x: Tensor, y: Tensor) -> list[Gradients | None]:
        refuse_batch_statistics(self._module)
        calls: list[_Call] = []
        outputs: list[GradientEdge] = []  # unlike the outputs themselves, these hold no logits
        in_order = torch.arange(len(x), device=x.device)

        def remember(layer: nn.Module, arguments: tuple[Tensor, ...], output: Tensor) -> Tensor:
            if not output.requires_grad:
                return output
            records = in_order if (layout := current_layout()) is None else layout
            inputs = arguments[0].detach()
            if type(layer) is nn.Embedding and inputs.dim() == 2 and len(inputs) == 1:
                # Position ids are looked up once for all sequences, but each needs its own error.
                inputs, output = (
                    inputs.expand(len(records), -1),
                    output.expand(len(records), -1, -1),
                )
            if output.shape[:-1][: records.dim()] != records.shape:
                raise RunError(
                    f"privacy.dp_sgd: a {type(layer).__name__} layer's output has the shape "
                    f"{tuple(output.shape)}, which cannot be divided between the batch's records."
                )
            if output._is_view():
                output = output.clone()  # a write to a view would take its node out of the graph
            calls.append(_Call(layer, inputs, records, len(x)))
            outputs.append(get_gradient_edge(output))
            return output

        with ExitStack() as hooks:
            for layer in self._rules:
                hooks.enter_context(layer.register_forward_hook(remember, prepend=True))
            total = self._loss(self._module(x), y).sum()
        errors = list(torch.autograd.grad(total, outputs, allow_unused=True)) if outputs else []
        uses: dict[Tensor, list[Products | Explicit]] = defaultdict(list)
        while calls:
            call, error = calls.pop(), errors.pop()
            if error is not None:
                for parameter, use in self._rules[call.layer](call, error):
                    uses[parameter].append(use)
        return [_merged(parameter, uses.pop(parameter, [])) for parameter in self._parameters]


def _merged(parameter: Tensor, uses: list[Products | Explicit]) -> Gradients | None:
    written = [use.gradients for use in uses if isinstance(use, Explicit)]
    if products := tuple(use for use in uses if isinstance(use, Products)):
        ragged = Ragged((parameter.shape[0], parameter.shape[1]), products)
        first = products[0]
        if len(uses) == 1 and first.left.dim() > 1 and first.bounds == [*range(ragged.count + 1)]:
            return Factored(first.left[:, None], first.right[:, None])  # one row a record: a head
        if not written and not ragged.is_smaller_explicit():
            return ragged
        written.append(ragged.explicit())
    return Explicit(sum(written[1:], written[0])) if written else None


def _rule(layer: nn.Module) -> _Rule | None:
    if type(layer) is nn.Linear or type_name(layer) == "transformers.pytorch_utils.Conv1D":
        return _linear
    if type(layer) is nn.Embedding:
        return _embedding
    if type(layer) is nn.LayerNorm or type(layer).__name__.endswith("RMSNorm"):
        return _normalisation
    return _image_layer if type(layer) in (nn.Conv2d, nn.BatchNorm2d) else None


def _trained(layer: nn.Module, name: str) -> Tensor | None:
    parameter = getattr(layer, name, None)
    return parameter if parameter is not None and parameter.requires_grad else None


def _linear(call: _Call, error: Tensor) -> Iterator[tuple[Tensor, Products | Explicit]]:
    if (weight := _trained(call.layer, "weight")) is not None:
        # GPT-2's Conv1D is a linear layer that holds its weight transposed.
        sides = (error, call.inputs) if type(call.layer) is nn.Linear else (call.inputs, error)
        yield weight, call.products(*sides)
    if (bias := _trained(call.layer, "bias")) is not None:
        yield bias, call.sums(error, bias.shape)


def _embedding(call: _Call, error: Tensor) -> Iterator[tuple[Tensor, Products | Explicit]]:
    layer = call.layer
    assert isinstance(layer, nn.Embedding)
    if layer.padding_idx is not None:
        error = error.masked_fill((call.inputs == layer.padding_idx).unsqueeze(-1), 0)
    yield layer.weight, call.products(call.inputs.long(), error)


def _normalisation(call: _Call, error: Tensor) -> Iterator[tuple[Tensor, Products | Explicit]]:
    layer = call.layer
    if (weight := _trained(layer, "weight")) is not None:
        if isinstance(layer, nn.LayerNorm):
            scaled = functional.layer_norm(call.inputs, weight.shape, eps=layer.eps)
        else:
            scaled = functional.rms_norm(
                call.inputs, weight.shape, eps=vars(layer)["variance_epsilon"]
            )
        yield weight, call.sums(scaled * error, weight.shape)
    if (bias := _trained(layer, "bias")) is not None:
        yield bias, call.sums(error, bias.shape)


def _image_layer(call: _Call, error: Tensor) -> Iterator[tuple[Tensor, Products | Explicit]]:
    for parameter, gradients in layer_gradients(call.layer, call.inputs, error):
        yield parameter, call.sums(gradients.explicit(), parameter.shape)
