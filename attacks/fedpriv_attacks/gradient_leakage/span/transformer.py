"""Run a transformer as far as some of its linear layers, and return what those were given.

Nothing here names an architecture. The layers are found by running the model once.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from fedpriv.threat import Network
from fedpriv.threat.texts import PADDING, first_position, is_language_model, text_ends, text_model

_TOKENS_AT_ONCE = 1024


@dataclass(frozen=True, kw_only=True, eq=False)
class Probe:
    """The trained linear layers that share one input, such as a block's query, key and value."""

    layers: tuple[nn.Module, ...]
    width: int
    sees_context: bool
    """Its input at one position depends on the tokens at others."""
    cost: int
    """The multiplications that one token takes to get here."""


class _ReachedError(Exception):
    """Ends a forward pass whose remaining layers are not needed."""


class Transformer:
    def __init__(self, network: Network) -> None:
        self.network, self.module = network, text_model(network)
        self.module.eval()
        self.body: Any = self.module.model.base_model
        self.embedding: Any = self.module.model.get_input_embeddings()
        self.output: Any = None
        """A language model's last layer."""
        if is_language_model(network):
            self.output = self.module.model.get_output_embeddings()
        self.before, self.after = text_ends(network)
        self.length = network.input_shape[0] - (self.output is not None)
        """The most tokens that are run. A language model's last token is only predicted."""
        self.vocabulary = self.module.tokenizer.vocabulary
        self.first_position = first_position(self.body.config)
        self.work = 0
        """About how many multiplications all forward passes have taken."""
        self._trial = (torch.arange(4, 8)[None] % self.vocabulary)[:, : self.length]

    @cached_property
    def order(self) -> list[tuple[nn.Module, Tensor]]:
        """Each innermost module in the order in which they run, with its input on a trial text."""
        return self._trace(self._trial)

    @cached_property
    def probes(self) -> list[Probe]:
        changed = self._trial.clone()
        changed[0, 0] = 3 % self.vocabulary
        groups: dict[int, list[nn.Module]] = {}
        facts: dict[int, tuple[int, bool, int]] = {}
        cost = 0
        for (layer, x), (_, other) in zip(self.order, self._trace(changed), strict=True):
            if not _is_linear(layer) or x.shape[:-1].numel() != changed.numel():
                continue
            if weight_of(layer).requires_grad:
                groups.setdefault(id(x), []).append(layer)
                last, moved = (each.flatten(0, -2)[-1] for each in (x, other))
                facts.setdefault(id(x), (x.shape[-1], not torch.equal(last, moved), cost))
            cost += weight_of(layer).numel()
        return [
            Probe(layers=tuple(groups[key]), width=width, sees_context=sees_context, cost=cost)
            for key, (width, sees_context, cost) in facts.items()
        ]

    @cached_property
    def last_probe(self) -> Probe | None:
        """The model's last linear layer, if it is trained. No attention comes after it."""
        linear = [layer for layer, x in self.order if _is_linear(layer) and x.dim() > 1]
        return self.probes[-1] if self.probes and linear[-1] in self.probes[-1].layers else None

    @cached_property
    def is_causal(self) -> bool:
        with torch.no_grad():
            whole, start = (self._run(each)[0, 0] for each in (self._trial, self._trial[:, :1]))
        return _agree(whole, start)

    @cached_property
    def takes_masks(self) -> bool:
        """Whether the model follows given positions and attention masks, as the searches need."""
        text = self._trial[:, :3]
        # An extra token, which no other may see, stands before the last one.
        longer, positions = text[:, [0, 1, 0, -1]], torch.tensor([0, 1, 2, 2])
        sees = torch.ones(4, 4, dtype=torch.bool)
        sees[[0, 1, 3], 2] = False
        with torch.no_grad(), suppress(Exception):
            masked = self._run(longer, positions, sees.tril() if self.is_causal else sees)
            return _agree(self._run(text)[0, -1], masked[0, -1])
        return False

    def inputs(
        self,
        layers: Sequence[nn.Module],
        tokens: Tensor,
        positions: Tensor | None = None,
        sees: Tensor | None = None,
    ) -> list[Tensor]:
        """Each layer's input, as rows × tokens × width. `sees[i, j]` lets token i attend to j."""
        found: dict[nn.Module, Tensor] = {}

        def keep(layer: nn.Module, arguments: tuple[Tensor, ...]) -> None:
            found[layer] = arguments[0].reshape(*tokens.shape, -1).cpu()
            if len(found) == len(layers):
                raise _ReachedError

        with torch.no_grad(), _before(layers, keep), suppress(_ReachedError):
            self._run(tokens, positions, sees)
        return [found[layer] for layer in layers]

    def in_parts(
        self,
        probes: Sequence[Probe],
        tokens: Tensor,
        positions: Tensor,
        sees: Tensor | None = None,
    ) -> Iterator[list[Tensor]]:
        """The probes' inputs, for a few rows at a time. Without `sees`, no token sees padding."""
        self.work += tokens.numel() * (probes[-1].cost + tokens.shape[1] * probes[0].width)
        layers = [probe.layers[0] for probe in probes]
        size = max(1, _TOKENS_AT_ONCE // tokens.shape[1])
        for rows, places in zip(
            tokens.split(size), positions.expand_as(tokens).split(size), strict=True
        ):
            unpadded = (rows != PADDING)[:, None].expand(-1, rows.shape[1], -1)
            mask = unpadded if sees is None else sees
            yield self.inputs(layers, rows.clamp(min=0), places, mask)

    def through_last_layer(
        self, tokens: Tensor, positions: Tensor, sees: Tensor
    ) -> tuple[Tensor, Tensor, Callable[[Tensor], Tensor]]:
        """For one row: the last probe's inputs, the final hidden states, and a function that takes
        gradients from those states back to the probe's outputs."""
        assert self.last_probe is not None
        kept = []

        def cut(_: nn.Module, arguments: tuple[Tensor, ...], output: Tensor) -> Tensor:
            torch.set_grad_enabled(True)  # until `no_grad` below ends
            kept.extend([arguments[0].flatten(0, -2).cpu(), output.detach().requires_grad_()])
            return kept[-1]

        with torch.no_grad(), self.last_probe.layers[0].register_forward_hook(cut):
            hidden = self._run(tokens[None], positions, sees)[0]

        def back(gradient: Tensor) -> Tensor:
            (found,) = torch.autograd.grad(hidden, kept[1], gradient.to(hidden), retain_graph=True)
            return found.flatten(0, -2).cpu()

        return kept[0], hidden.detach().cpu(), back

    def final_states(self, tokens: Tensor) -> Tensor:
        with torch.no_grad():
            return self._run(tokens).cpu()

    def _run(
        self, tokens: Tensor, positions: Tensor | None = None, sees: Tensor | None = None
    ) -> Tensor:
        given = {"input_ids": tokens}
        if hasattr(self.body.config, "type_vocab_size"):
            given["token_type_ids"] = torch.zeros_like(tokens)
        if positions is not None:
            given["position_ids"] = positions.expand_as(tokens) + self.first_position
        if sees is not None:
            hidden = torch.where(sees, 0.0, torch.finfo(torch.float32).min)
            given["attention_mask"] = hidden.reshape(-1, 1, *sees.shape[-2:])
        moved = {name: each.to(self.network.device) for name, each in given.items()}
        return self.body(**moved, use_cache=False)[0]

    def _trace(self, tokens: Tensor) -> list[tuple[nn.Module, Tensor]]:
        calls = []

        def note(layer: nn.Module, arguments: tuple[Tensor, ...]) -> None:
            if arguments and isinstance(arguments[0], Tensor):
                calls.append((layer, arguments[0]))

        innermost = [each for each in self.body.modules() if not any(True for _ in each.children())]
        with torch.no_grad(), _before(innermost, note):
            self._run(tokens)
        return calls


def weight_of(layer: Any) -> Tensor:
    return layer.weight


def _is_linear(layer: nn.Module) -> bool:
    return isinstance(layer, nn.Linear) or type(layer).__name__ == "Conv1D"


def _agree(first: Tensor, second: Tensor) -> bool:
    return bool((first - second).norm() <= 1e-4 * first.norm())


@contextmanager
def _before(layers: Iterable[nn.Module], hook: Callable[..., None]) -> Iterator[None]:
    handles = [layer.register_forward_pre_hook(hook) for layer in layers]
    try:
        yield
    finally:
        for handle in handles:
            handle.remove()
