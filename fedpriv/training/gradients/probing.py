"""Try a model on made-up records, to pick a method and to refuse early what DP-SGD cannot train.

No guarantee rests on these trials. `tracing`, `known_models` and the methods that run each record
alone rule out mixing, and `GeneralLearner` checks at each step that an unknown model wrote nothing.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

import torch
from torch import Tensor, nn

from fedpriv.errors import InputError
from fedpriv.models import Loss, Network
from fedpriv.models.normalisation import uses_batch_statistics
from fedpriv.models.sharing import lazy_copy, still_shared
from fedpriv.streams import Streams
from fedpriv.training.gradients.known_models import is_known_pretrained
from fedpriv.training.gradients.per_record import (
    Explicit,
    Gradients,
    Layerwise,
    Method,
    OneByOne,
    Vectorised,
)
from fedpriv.training.gradients.tokenwise import Tokenwise

_RECORDS = 5
_TOKENS = (7, 3, 9, 2, 3)  # in each made-up text
# The trials must not depend on the run, so that every worker comes to the same conclusion.
_STREAMS = Streams.from_seed(0).child("probe")


def fastest_method(network: Network, loss: Loss) -> Callable[[Network, Loss], Method]:
    """The quickest method that reproduces each record's own gradient on this model."""

    def works(
        method: Callable[[Network, Loss], Method], copy: Network, x: Tensor, y: Tensor
    ) -> bool:
        # A method raises where a layer has no rule, or is called in a way that it does not know.
        with suppress(Exception):
            if _agree(method(copy, loss)(x, y), norms, sums, factors):
                copy.module.train()  # dropout rules out a comparison, but it has to run
                method(copy, loss)(x, y)
                return True
        return False

    with trial(network) as (copy, x, y):
        factors = torch.linspace(0.5, 1.5, _RECORDS, device=x.device)
        norms, sums = _one_at_a_time(copy, loss, x, y, factors)
        # A known model keeps no state, so it needs no fresh copy, which is costly at its size.
        if (known := is_known_pretrained(copy.module)) and works(Tokenwise, copy, x, y):
            return Tokenwise
    for method in (Vectorised,) if known else (Layerwise, Vectorised):
        with trial(network) as (copy, x, y):
            if works(method, copy, x, y):
                return method
    return OneByOne


def _one_at_a_time(
    network: Network, loss: Loss, x: Tensor, y: Tensor, factors: Tensor
) -> tuple[Tensor, list[Tensor]]:
    """The norms, as parameters × records, and each parameter's weighted sum of gradients.

    Only one record's gradient is held at a time, since it may be as large as a pretrained model.
    """
    sums, norms = [torch.zeros_like(each) for each in network.parameters], []
    for record, label, factor in zip(x.split(1), y.split(1), factors.tolist(), strict=True):
        value = loss(network.module(record.clone()), label).sum()
        gradients = torch.autograd.grad(value, network.parameters, materialize_grads=True)
        norms.append(torch.stack([_norm(each.to_dense()) for each in gradients]))
        for total, gradient in zip(sums, gradients, strict=True):
            total.add_(gradient, alpha=factor)
        del gradients
    return torch.stack(norms, dim=1), sums


def _agree(
    found: list[Gradients | None], norms: Tensor, sums: list[Tensor], factors: Tensor
) -> bool:
    """Whether a method gives these norms and sums, which are all that clipping asks of it."""
    sizes = norms.norm(dim=1)
    tolerances = 1e-3 * sizes + 1e-6 * sizes.max()
    for each, exact, total, tolerance in zip(found, norms, sums, tolerances, strict=True):
        if each is None:
            errors = [exact]
        elif (given := each.weighted_sum(factors)).shape == total.shape:
            errors = [each.squared_norms().sqrt() - exact, given - total]
        else:
            return False
        if not all(_norm(error) <= tolerance for error in errors):
            return False
    return True


def _norm(values: Tensor) -> Tensor:
    return Explicit(values.unsqueeze(0)).squared_norms()[0].sqrt()


def refuse_unbounded_layers(network: Network) -> None:
    """Refuse a model in which a record can act other than through its own clipped gradient."""
    for name, layer in network.module.named_modules():
        if isinstance(layer, nn.Embedding | nn.EmbeddingBag) and layer.max_norm is not None:
            cause = "rescales the rows that it reads, outside the clipped and noised step"
            raise _refusal(name, layer, cause, "one that has no max_norm")
    with trial(network) as (copy, x, _), torch.no_grad():
        module = copy.module
        module.train()
        for layer in module.modules():
            # It draws only for negative inputs, so other records would shift this one's draws.
            if type(layer) is nn.RReLU:
                layer.eval()
        before = snapshot(module)
        first = _outputs(module, x)
        # Only now are the modes settled: a model may freeze its layers in `train` or in `forward`.
        _refuse_batch_statistics(module)
        if changed := first_change(module, before):
            owner, _, tensor = changed.rpartition(".")
            cause = f"writes to its {tensor!r} outside the clipped and noised step"
            raise _refusal(owner, module.get_submodule(owner), cause, "one that keeps no state")
        for kept in (0, _RECORDS - 1):
            others = _made_up(copy)
            others[kept] = x[kept]
            _compare(module, first, _outputs(module, others), kept)


def _refuse_batch_statistics(module: nn.Module) -> None:
    for name, layer in module.named_modules():
        if uses_batch_statistics(layer):
            remedy = (
                "GroupNorm or LayerNorm, or give it running statistics and keep it in evaluation "
                "mode by overriding the model's `train`"
            )
            raise _refusal(name, layer, "mixes the records of a batch", remedy)


def _compare(
    module: nn.Module, first: dict[str, Tensor], second: dict[str, Tensor], kept: int
) -> None:
    """Name the earliest layer whose output for one record moved when only the others changed."""

    def moved(name: str) -> bool:
        one, other = first[name][kept], second.get(name, first[name])[kept]
        return one.shape != other.shape or bool((one - other).norm() > 1e-5 * one.norm())

    if moved(""):
        name = next(name for name in first if moved(name))
        cause = "mixes the records of a batch, or is given records already mixed"
        raise _refusal(name, module.get_submodule(name), cause, "one that treats each record alone")


def _outputs(module: nn.Module, x: Tensor) -> dict[str, Tensor]:
    """Each layer's first output, in the order of finishing, with the same dropout every time."""
    outputs: dict[str, Tensor] = {}
    names = {layer: name for name, layer in module.named_modules()}

    def remember(layer: nn.Module, inputs: object, output: object) -> None:
        if isinstance(output, Tensor) and output.shape[:1] == x.shape[:1]:
            outputs.setdefault(names[layer], output.to(torch.float32, copy=True))

    with ExitStack() as hooks, _STREAMS.as_global("dropout"):
        for layer in names:
            hooks.enter_context(layer.register_forward_hook(remember))
        module(x.clone())
    return outputs


def snapshot(module: nn.Module) -> dict[str, Tensor]:
    """Copies of the parameters and buffers. Those of frozen ones share the originals' memory."""
    return {
        name: each.detach().clone() if each.requires_grad else lazy_copy(each)
        for name, each in _state(module).items()
    }


def first_change(module: nn.Module, before: dict[str, Tensor]) -> str | None:
    """The name of a parameter or buffer that differs from its snapshot.

    Values are compared, since a write through `.data` leaves the version counter as it was.
    A frozen tensor that still shares its snapshot's memory needs no comparison.
    """
    for name, after in _state(module).items():
        if name not in before or before[name].shape != after.shape:
            return name
        if still_shared(before[name], after):
            continue
        if not torch.equal(before[name], after) and not before[name].isnan().any():
            return name
    return None


def _state(module: nn.Module) -> dict[str, Tensor]:
    return {**dict(module.named_parameters()), **dict(module.named_buffers())}


def _refusal(name: str, layer: nn.Module, cause: str, remedy: str) -> InputError:
    where = f"the layer {name!r}" if name else "the model's own forward"
    return InputError(
        f"privacy.dp_sgd: {where} ({type(layer).__name__}) {cause}, so one record's effect has "
        f"no bound. Replace it with {remedy}."
    )


@contextmanager
def trial(network: Network) -> Iterator[tuple[Network, Tensor, Tensor]]:
    """A copy with random weights, since a layer that starts at zero hides all before it."""
    copy = network.clone()
    with _STREAMS.as_global("trial"), torch.enable_grad():
        for parameter in copy.parameters:
            spread = 1 / math.sqrt(max(math.prod(parameter.shape[1:]), 1))
            values = torch.randn(parameter.shape) * spread
            parameter.data.copy_(values if parameter.dim() > 1 else 0.5 + 0.1 * values)
        yield copy, _made_up(network), network.task.probe_targets(_RECORDS).to(network.device)


def _made_up(network: Network) -> Tensor:
    """Texts are short, and have the same unequal lengths each time.

    A model that trims its batch then keeps its shapes, and so its dropout, when the tokens change.
    """
    x = network.task.probe_inputs(_RECORDS, network.input_shape)
    if not x.is_floating_point() and x.dim() == 2:
        x = x.masked_fill(torch.arange(x.shape[1]) >= torch.tensor(_TOKENS).unsqueeze(1), -1)
    return x.to(network.device)
