"""Which tokens stand at which positions, whatever text they belong to."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from fedpriv_attacks.gradient_leakage.span.gradient import Gradient
from fedpriv_attacks.gradient_leakage.span.tokens import NONE, Tokens, joined
from fedpriv_attacks.gradient_leakage.span.transformer import Probe, Transformer, weight_of

_TEST_DIRECTIONS = 96
_CLEAR = 4.0
"""By how much the misfit of a pair that fits lies below the usual one."""
_ROWS_AT_ONCE = 2048
_MASK_STEPS = 40
_MOST_PAIRS = 30_000
_MOST_CANDIDATES = 1024
_NEXT_BEST = 32


@dataclass(frozen=True, kw_only=True, eq=False)
class Placement:
    """Both lists have an entry for each position."""

    possible: list[Tensor]
    certain: list[Tensor]
    """The possible tokens that some text is known to have here."""
    tokens: Tensor
    """All that are known to occur."""


def place(gradient: Gradient, tokens: Tokens) -> Placement:
    length = _used_length(gradient)
    first = _FirstLayer.of(gradient)
    is_exact = first is not None and gradient.span(first.probe, scaled=False).is_exact
    if not gradient.model.is_causal and (found := _by_position_rows(gradient, tokens, length)):
        return found
    if first and is_exact and first.has_dropout and len(tokens.likely):
        return _through_dropout(gradient, first, tokens, length)
    if first is None or not (is_exact or not len(tokens.likely)):
        return _anywhere(tokens.likely, tokens.sure, length)
    return _by_span(gradient, first, tokens, length)


@dataclass(frozen=True, kw_only=True, eq=False)
class _FirstLayer:
    """A probe whose input is `norm(token + position) @ reducer`, and so needs no forward pass."""

    probe: Probe
    norm: Any
    table: Tensor
    offsets: Tensor
    """What is added at each position: zero where positions enter only in attention."""
    reducer: Tensor | None
    """LoRA's A, where the probe is its B."""
    has_dropout: bool
    """Clients train with dropout between the embeddings and the norm."""

    @staticmethod
    def of(gradient: Gradient) -> "_FirstLayer | None":
        model = gradient.model
        layers = [layer for layer, _ in model.order]
        norm = next((each for each in layers if type(each).__name__.endswith("Norm")), None)
        if not gradient.probes or gradient.probes[0].sees_context or norm is None:
            return None
        probe, table = gradient.probes[0], weight_of(model.embedding).detach().cpu()
        text = torch.randint(model.vocabulary, (1, model.length), generator=gradient.stream)
        summed, real = model.inputs([norm, probe.layers[0]], text, torch.arange(model.length))
        if summed.shape[-1] != table.shape[1]:
            return None
        reducer, previous = None, layers[layers.index(probe.layers[0]) - 1]
        if isinstance(previous, nn.Linear):
            reducer = previous.weight.detach().cpu().T
        dropouts = [each for each in layers[: layers.index(norm)] if isinstance(each, nn.Dropout)]
        first = _FirstLayer(
            probe=probe,
            norm=norm,
            table=table[: model.vocabulary],
            offsets=(summed[0] - table[text[0]]),
            reducer=reducer,
            has_dropout=model.module.has_dropout and any(each.p for each in dropouts),
        )
        return first if first._predicts(model, text.roll(1), real.shape[-1]) else None

    @property
    def gain(self) -> Tensor:
        gain = getattr(self.norm, "weight", None)
        return torch.ones(self.table.shape[1]) if gain is None else gain.detach().cpu()

    @property
    def shift(self) -> Tensor:
        shift = getattr(self.norm, "bias", None)
        return torch.zeros(self.table.shape[1]) if shift is None else shift.detach().cpu()

    def centred(self, vectors: Tensor) -> Tensor:
        is_centring = "RMS" not in type(self.norm).__name__
        return vectors - vectors.mean(-1, keepdim=True) if is_centring else vectors

    def along(self, directions: Tensor, length: int) -> Tensor:
        """The squared length of `input @ directions`, for every token × position.

        An input is `(token + position) / deviation * gain + shift`. Each term of its square is a
        product of a part for the token and a part for the position.
        """
        if self.reducer is not None:
            directions = self.reducer @ directions
        scaled = self.centred((self.gain[:, None] * directions).T).T
        offsets, constant = self.centred(self.offsets[:length]), (self.shift @ directions).double()
        of_position, parts = (offsets @ scaled).double(), []
        for rows in self.table.split(_ROWS_AT_ONCE):
            variance = _squared_sums(self.centred(rows), offsets) / rows.shape[1] + self._epsilon
            of_token = (rows @ scaled).double()
            mixed = (of_token @ constant)[:, None] + of_position @ constant
            squares = _squared_sums(of_token, of_position) / variance
            parts.append(squares + 2 * mixed / variance.sqrt() + constant @ constant)
        return torch.cat(parts).float()

    @property
    def _epsilon(self) -> float:
        return getattr(self.norm, "eps", None) or getattr(self.norm, "variance_epsilon", 0.0)

    def _predicts(self, model: Transformer, text: Tensor, width: int) -> bool:
        (real,) = model.inputs(self.probe.layers[:1], text, torch.arange(model.length))
        summed = self.centred(self.table[text[0]] + self.offsets)
        deviation = (summed.square().mean(1, keepdim=True) + self._epsilon).sqrt()
        expected = summed / deviation * self.gain + self.shift
        expected = expected if self.reducer is None else expected @ self.reducer
        return expected.shape[1] == width and (expected - real[0]).norm() < 1e-3 * real.norm()


def _squared_sums(first: Tensor, second: Tensor) -> Tensor:
    return first.square().sum(1)[:, None] + second.square().sum(1) + 2 * first @ second.T


def _by_span(gradient: Gradient, first: _FirstLayer, tokens: Tokens, length: int) -> Placement:
    """Test every token at every position. That gives the tokens, but hardly their positions: once
    two texts have one token at two positions, the other tokens at those positions fit at both."""
    basis = gradient.span(first.probe, scaled=False).basis
    outside = torch.randn(len(basis), _TEST_DIRECTIONS, generator=gradient.stream)
    outside -= basis @ (basis.T @ outside)
    misfit = first.along(outside, length).clamp(min=1e-30).log()
    best = (misfit - misfit.median(0).values).min(1).values
    order = best.argsort(stable=True)
    found = joined(order[best[order] < -_CLEAR], tokens.sure)
    # Rounding, or embeddings that move over several steps, can keep a token from fitting clearly.
    doubtful = tokens.likely if len(tokens.likely) else order[: len(found) * 5 // 4 + _NEXT_BEST]
    return _anywhere(joined(found, doubtful), found, length)


def _anywhere(candidates: Tensor, known: Tensor, length: int) -> Placement:
    possible = [candidates[:_MOST_CANDIDATES]] * length
    return Placement(possible=possible, certain=[NONE] * length, tokens=known)


def _through_dropout(
    gradient: Gradient, first: _FirstLayer, tokens: Tokens, length: int
) -> Placement:
    """A pair occurs if it lies in the span once a few of its values are set to zero."""
    basis = gradient.span(first.probe, scaled=False).basis
    inside = torch.cat([basis, first.shift[:, None]], dim=1) / first.gain[:, None]
    inside = torch.linalg.qr(torch.cat([inside, torch.ones(len(inside), 1)], 1).double()).Q.float()
    candidates = tokens.likely[: _MOST_PAIRS // length]
    pairs = torch.cartesian_prod(candidates, torch.arange(length))
    parts = (first.table[p[:, 0]] + first.offsets[p[:, 1]] for p in pairs.split(256))
    misfit = torch.cat([_masked_misfit(each, inside) for each in parts]).view(-1, length)
    misfit -= misfit.median(0).values
    is_certain = misfit < -_CLEAR
    lost = torch.isin(candidates, tokens.sure) & ~is_certain.any(1)
    is_possible = misfit <= misfit.flatten().sort().values[: 2 * basis.shape[1]][-1]
    is_possible[lost] |= misfit[lost] <= misfit[lost].min(1, keepdim=True).values + 0.5
    return Placement(
        possible=[candidates[column] for column in (is_possible | is_certain).T],
        certain=[candidates[column] for column in is_certain.T],
        tokens=joined(candidates[is_certain.any(1)], tokens.sure),
    )


def _masked_misfit(vectors: Tensor, inside: Tensor) -> Tensor:
    """Find the point of the span that keeps the most of each vector, with every value between zero
    and its own. That is a linear program, solved by Douglas-Rachford splitting, whose solution is
    the dropout mask if there is one."""
    low, high = vectors.clamp(max=0), vectors.clamp(min=0)
    push = 0.5 * vectors.abs().median(1, keepdim=True).values * vectors.sign()
    state = vectors.clone()
    for _ in range(_MASK_STEPS):
        boxed = (state + push).clamp_(low, high)
        state.add_((2 * boxed - state) @ inside @ inside.T - boxed, alpha=1.5)
    kept = vectors * (boxed.abs() > vectors.abs() / 2)
    outside = kept - kept @ inside @ inside.T
    return (outside.square().sum(1) / kept.square().sum(1)).nan_to_num(1.0).clamp(min=1e-12).log()


def _by_position_rows(gradient: Gradient, tokens: Tokens, length: int) -> Placement | None:
    """A position's row of the update is the sum of the rows of the tokens that stand only there,
    and of a part of the rows of those that also stand elsewhere. Dropout does not change that."""
    model, table = gradient.model, _position_table(gradient.model)
    words, places = gradient.of(model.embedding), gradient.of(table) if table else None
    if words is None or places is None or not 0 < len(tokens.sure) < words.shape[1]:
        return None
    rows, places = words[tokens.sure].double(), places[model.first_position :][:length].double()
    shares = (places @ torch.linalg.pinv(rows)).float()
    is_certain = shares > 0.5
    is_repeated = ((shares.max(0).values - 1).abs() > 0.1) | ((shares > 0.2).sum(0) > 1)
    is_possible = is_certain | (is_repeated & (shares > -0.05))
    return Placement(
        possible=[tokens.sure[row] for row in is_possible],
        certain=[tokens.sure[row] for row in is_certain],
        tokens=tokens.sure,
    )


def _position_table(model: Transformer) -> nn.Module | None:
    positions = getattr(model.body.config, "max_position_embeddings", None)
    tables = (layer for layer, _ in model.order if isinstance(layer, nn.Embedding))
    others = (each for each in tables if each is not model.embedding)
    return next((each for each in others if each.num_embeddings == positions), None)


def _used_length(gradient: Gradient) -> int:
    """That of the longest text, where the position embedding shows it."""
    model, table = gradient.model, _position_table(gradient.model)
    if table is None or not weight_of(table).requires_grad:
        return model.length
    used = gradient.used_rows(table)[model.first_position :][: model.length].nonzero()
    return int(used.max()) + 1 if len(used) else model.length
