"""One update, layer by layer, and the span test on it.

A linear layer's gradient is a sum of outer products of its inputs with the gradients at its
outputs. While there are fewer tokens than the layer is wide, it spans exactly those inputs.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from fedpriv.threat import Setting, Update
from fedpriv_attacks.gradient_leakage.mixture import gradient_part, steps_of
from fedpriv_attacks.gradient_leakage.span.transformer import Probe, Transformer, weight_of

_FLOAT32 = 2.0**-24
_LEAST_MISFIT = 1e-7  # float32 cannot tell a smaller share from none
_RECOMPUTED = 1e-5  # how far an input that the attack computes may lie from the client's
_SAFETY = 2.0
_MOST_WORK = 3 * 10**12


@dataclass(frozen=True, kw_only=True, eq=False)
class Span:
    scale: Tensor
    """Inputs are divided by this, so that a few large features do not decide the test."""
    basis: Tensor
    """Orthonormal columns."""
    is_exact: bool
    """What lies outside the basis is mere rounding, so every input lies within it."""

    def misfit(self, inputs: Tensor) -> Tensor:
        """The logarithm of the share of each input's squared length that is outside the span."""
        scaled = inputs / self.scale
        inside = (scaled @ self.basis).square().sum(-1) / scaled.square().sum(-1).clamp(min=1e-30)
        return (1 - inside).clamp(min=_LEAST_MISFIT).log()


class Gradient:
    """The values are those of the update, and so point against the gradient of the loss."""

    def __init__(
        self,
        model: Transformer,
        update: Update,
        setting: Setting,
        *,
        is_noised: bool,
        stream: torch.Generator,
    ) -> None:
        model.network.load(update.start)
        self.model, self.is_noised, self.stream = model, is_noised, stream
        self.steps = steps_of(setting)
        self._update, self._setting = update, setting
        names = {id(each): name for name, each in model.module.named_parameters()}
        slots = {slot.name: slot for slot in model.network.slots}
        self._slots = {key: slots[name] for key, name in names.items() if name in slots}
        self._spans: dict[tuple[Probe, bool], Span] = {}
        self._decompositions: dict[Probe, tuple[Tensor, Tensor, Tensor, Tensor]] = {}
        self._last_work = model.work + _MOST_WORK
        # Weights are rounded after each step. A participant then scales up a difference of means.
        self._roundings = 1.5 * math.sqrt(self.steps)
        if not setting.threat.server or setting.isolate:
            self._roundings *= 2 * len(setting.client_sizes)

    @property
    def is_exhausted(self) -> bool:
        """The search has had its share of arithmetic. Unlike a time limit, that repeats."""
        return self.model.work > self._last_work

    def shorten_search(self) -> None:
        """For an update from which little can be expected."""
        self._last_work = self.model.work + _MOST_WORK // 20

    def of(self, layer: nn.Module) -> Tensor | None:
        """The change of the layer's weight, or None if that is frozen."""
        if (slot := self._slots.get(id(weight_of(layer)))) is None:
            return None
        start, change = self._update.start[slot.span], self._update.change[slot.span]
        part = gradient_part(replace(self._update, start=start, change=change), self._setting)
        return torch.from_numpy(np.array(part, dtype=np.float32)).view(slot.shape)

    def used_rows(self, table: nn.Module) -> Tensor:
        """Which rows of a trained embedding have changed by more than rounding."""
        change = self.of(table)
        assert change is not None
        rounding = weight_of(table).detach().norm(dim=1).cpu() * _FLOAT32 * self._roundings
        return change.norm(dim=1) > _SAFETY * rounding * bool(self._setting.training.weight_decay)

    def matrix(self, probe: Probe) -> Tensor:
        """Inputs × outputs, with the probe's layers side by side."""
        return torch.cat([_by_input(layer, self.of(layer)) for layer in probe.layers], dim=1)

    @cached_property
    def probes(self) -> list[Probe]:
        """Those that have changed. LoRA's A does not while its B is zero."""
        return [probe for probe in self.model.probes if self._has_changed(probe)]

    @property
    def context_probes(self) -> list[Probe]:
        return [probe for probe in self.probes if probe.sees_context]

    @cached_property
    def made_up_texts(self) -> Tensor:
        shape = (16, min(12, self.model.length))
        texts = torch.randint(self.model.vocabulary, shape, generator=self.stream)
        texts[:, : len(self.model.before)] = torch.tensor(self.model.before, dtype=torch.int64)
        return texts

    def span(self, probe: Probe, *, scaled: bool = True) -> Span:
        if (probe, scaled) not in self._spans:
            scale = self._scales[probe] if scaled else torch.ones(probe.width)
            self._spans[probe, scaled] = self._span(probe, scale)
        return self._spans[probe, scaled]

    def misfit(self, probes: Sequence[Probe], inputs: Sequence[Tensor]) -> Tensor:
        """The mean of the probes' misfits."""
        spans = [self.span(probe) for probe in probes]
        self.model.work += inputs[0].shape[:-1].numel() * sum(s.basis.numel() for s in spans)
        return torch.stack([s.misfit(x) for s, x in zip(spans, inputs, strict=True)]).mean(0)

    def span_beside(self, probe: Probe, inputs: Tensor) -> Span | None:
        """That of these inputs and of what they leave unexplained, or None if that is rounding."""
        matrix, row_noise, values, _ = self._decomposed(probe)
        known = torch.linalg.qr((inputs / row_noise).T).Q
        rest = matrix - known @ (known.T @ matrix)
        sizes, vectors = _singular(rest)
        if not (rank := int((sizes > self._floor(matrix, values, _RECOMPUTED)).sum())):
            return None
        new = vectors[:, :rank] if len(rest) <= rest.shape[1] else rest @ vectors[:, :rank]
        scale = self._scales[probe]
        basis = torch.linalg.qr(torch.cat([known, new], dim=1) * (row_noise / scale)[:, None]).Q
        return Span(scale=scale, basis=basis.float(), is_exact=True)

    def needs(self, probe: Probe, inputs: Tensor) -> Tensor:
        """How much more of the probe's matrix is unexplained without each of the inputs, as a
        multiple of what rounding alone gives."""
        matrix, row_noise, values, _ = self._decomposed(probe)
        x = inputs / row_noise
        gram = x @ x.T
        gram.diagonal().mul_(1 + 1e-12).add_(1e-300)
        inverse = torch.linalg.inv(gram)
        rows, columns = matrix.shape
        noise = self._floor(matrix, values, _RECOMPUTED) / (math.sqrt(rows) + math.sqrt(columns))
        return (inverse @ (x @ matrix)).square().mean(1) / inverse.diagonal() / noise**2

    def is_rounding(self, probe: Probe, rest: Tensor) -> bool:
        """Whether so little is left of the probe's matrix that nothing more can be in it."""
        size, noise = self.matrix(probe).norm(), self._rounding(probe).sum().sqrt()
        allowed = min(1.1 * self._noise_level * noise + 1e-4 * size, 0.05 * size)
        return not self.is_noised and bool(rest.norm() <= allowed)

    def _has_changed(self, probe: Probe) -> bool:
        slots = (self._slots[id(weight_of(layer))] for layer in probe.layers)
        return any(self._update.change[slot.span].any() for slot in slots)

    @cached_property
    def _scales(self) -> dict[Probe, Tensor]:
        layers = [probe.layers[0] for probe in self.probes]
        inputs = self.model.inputs(layers, self.made_up_texts)
        spreads = [each[:, 1:].flatten(0, 1).std(0).nan_to_num() for each in inputs]
        return {
            probe: spread + 0.3 * spread.median() + 1e-12
            for probe, spread in zip(self.probes, spreads, strict=True)
        }

    def _span(self, probe: Probe, scale: Tensor) -> Span:
        matrix, row_noise, values, vectors = self._decomposed(probe)
        rows, columns = matrix.shape
        rank = int((values > self._floor(matrix, values, _SAFETY * _FLOAT32)).sum())
        # A normalisation layer takes away one direction, which no input fills.
        is_exact = rank < len(values) - 1 and not self.is_noised
        if not is_exact and (self.is_noised or rows < 1.5 * columns):
            rank = int((values > _noise_edge(rows, columns) * values.median()).sum())
        basis = vectors[:, : max(1, rank)]
        basis = (matrix @ basis if rows > columns else basis) * (row_noise / scale)[:, None]
        return Span(scale=scale, basis=torch.linalg.qr(basis).Q.float(), is_exact=is_exact)

    def _floor(self, matrix: Tensor, values: Tensor, precision: float) -> float:
        """The largest singular value that rounding gives a decomposed matrix."""
        edge = self._noise_level * sum(map(math.sqrt, matrix.shape))
        return edge + precision * float(values[0])

    def _decomposed(self, probe: Probe) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The matrix, scaled so that one rounding puts noise of size 1 into each row and column;
        the rows' scale; its singular values; and its singular vectors on the shorter side."""
        if probe not in self._decompositions:
            matrix = self.matrix(probe).double()
            variance = torch.ones_like(matrix) if self.is_noised else self._rounding(probe)
            by_row = variance.mean(1)
            for _ in range(3):
                by_column = (variance / by_row[:, None]).mean(0)
                by_row = (variance / by_column).mean(1)
            matrix /= by_row.sqrt()[:, None] * by_column.sqrt()
            self._decompositions[probe] = matrix, by_row.sqrt(), *_singular(matrix)
        return self._decompositions[probe]

    @cached_property
    def _noise_level(self) -> float:
        """The deviation of the update's rounding errors, as a multiple of one rounding's.

        Local steps, sums and differences of models all change it, so it is measured: the least
        singular value of an oblong matrix of noise is known. Far more than expected is no rounding.
        """
        for probe in self.context_probes[:3]:
            outputs = sum(weight_of(layer).numel() for layer in probe.layers) // probe.width
            if max(probe.width, outputs) >= 2 * min(probe.width, outputs):
                least = float(self._decomposed(probe)[2][-2:][0])
                level = 1.05 * least / abs(math.sqrt(probe.width) - math.sqrt(outputs))
                return level if level <= _SAFETY * self._roundings else self._roundings
        return self._roundings

    def _rounding(self, probe: Probe) -> Tensor:
        """The variance of each value of the matrix from one rounding of its weight to float32."""
        weights = [_by_input(layer, weight_of(layer).detach().cpu()) for layer in probe.layers]
        sizes = torch.cat(weights, dim=1).abs() + self.matrix(probe).abs()
        spacing = (sizes.nextafter(torch.tensor(torch.inf)) - sizes).double()
        return spacing.square().add_(1e-6 * spacing.square().mean()) / 12


def _singular(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """The singular values, largest first, and the vectors on the shorter side."""
    is_wide = len(matrix) <= matrix.shape[1]
    squares, vectors = torch.linalg.eigh(matrix @ matrix.T if is_wide else matrix.T @ matrix)
    return squares.flip(0).clamp(min=0).sqrt(), vectors.flip(1)


def _by_input(layer: nn.Module, weight: Tensor | None) -> Tensor:
    """GPT-2's `Conv1D` keeps its weight as inputs × outputs, and `nn.Linear` the other way."""
    assert weight is not None
    return weight.T if isinstance(layer, nn.Linear) else weight


def _noise_edge(rows: int, columns: int) -> float:
    """About the ratio of the largest singular value of pure noise to the median one."""
    shape = min(rows, columns) / max(rows, columns)
    return (1 + math.sqrt(shape)) / math.sqrt(1 - shape / 3)
