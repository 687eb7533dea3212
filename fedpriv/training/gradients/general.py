"""Gradients of any PyTorch model, through autograd."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from fedpriv.errors import RunError
from fedpriv.mechanisms import gaussian
from fedpriv.models import Loss, Network
from fedpriv.models.normalisation import uses_batch_statistics
from fedpriv.models.stacks import is_standard, streamlined
from fedpriv.streams import Streams
from fedpriv.tasks.losses import UserLoss
from fedpriv.training.gradients.known_models import is_known_pretrained
from fedpriv.training.gradients.padding import padding_coordinates
from fedpriv.training.gradients.passes import records_in_a_pass
from fedpriv.training.gradients.per_record import Gradients, Method
from fedpriv.training.gradients.probing import fastest_method, first_change, snapshot
from fedpriv.training.gradients.tokenwise import Tokenwise
from fedpriv.training.gradients.tracing import refuse_batch_statistics
from fedpriv.training.persons import person_norms, whole_persons

_MAX_RECORDS = 128  # in one pass under clipping, which keeps its intermediates in cache
_MAX_VALUES = 1 << 27  # of per-record gradients held at once


class GeneralLearner:
    """Trains the network's own module, whose parameters are views of `parameters`."""

    idle = np.empty(0, dtype=np.int64)

    def __init__(self, network: Network, loss: Loss, *, private: bool) -> None:
        self._network, self._loss = network, loss
        self._private, self._pretrained = private, is_known_pretrained(network.module)
        # Cached features take no memory to speak of, so a head needs no small parts.
        self._is_large = self._pretrained and not (
            network.pretrained and network.pretrained.feature_cache
        )
        self._may_write = private and not (self._pretrained or is_standard(network.module))
        self._forward = streamlined(network.module, network.input_shape)
        self.parameters = network.weights[: network.trained_size]
        whole = torch.empty_like(network.weights)
        self.gradient = whole[: network.trained_size]
        self._gradients = list(network.split(whole).values())[: len(network.parameters)]
        # BatchNorm cannot normalise a lone record.
        self.least_batch = 1 + any(
            isinstance(each, _BatchNorm) for each in network.module.modules()
        )
        self._chunk = min(max(_MAX_VALUES // network.size, 1), _MAX_RECORDS)

    def begin(self, start: np.ndarray) -> None:
        self._network.load(start)
        self._network.module.train()

    def update(self, start: np.ndarray) -> np.ndarray:
        self._network.module.eval()
        self._network.collect_buffers()
        return self._network.weights.cpu().numpy() - start

    def add_to_gradient(self, vector: np.ndarray) -> None:
        self.gradient.add_(torch.from_numpy(vector[: len(self.gradient)]).to(self.gradient))

    def accumulate(
        self,
        features: np.ndarray,
        targets: np.ndarray,
        scale: float,
        clip_norm: float | None,
        sizes: np.ndarray | None = None,
    ) -> None:
        """Add `scale` times the sum of the records' gradients, each clipped, to `gradient`.

        With `sizes`, so many records in a row are one person's, and are clipped as one.
        """
        # NumPy aligns its arrays by chance, and BLAS may round differently when that changes.
        x = self._network.task.inputs(torch.from_numpy(features), self._network.device)
        y = torch.from_numpy(targets).to(self._network.device)
        before = snapshot(self._network.module) if self._may_write else None
        if clip_norm is None:
            most = len(x)
            if self._is_divisible():
                most = records_in_a_pass(x, pretrained=self._is_large)
            for records, labels in zip(x.split(most), y.split(most), strict=True):
                self._add_plain(records, labels, scale)
        elif sizes is None:
            for records, labels in self._passes(x, y):
                self._add_clipped(records, labels, scale, clip_norm, None)
        else:
            most = self._records_in_a_pass(x)
            for rows, part in whole_persons(sizes, most):
                if part[0] > most:
                    self._add_large_person(x[rows], y[rows], scale, clip_norm)
                else:
                    self._add_clipped(x[rows], y[rows], scale, clip_norm, part)
        if self._private and self._pretrained:
            refuse_batch_statistics(self._network.module)
        if before and (name := first_change(self._network.module, before)):
            raise RunError(
                f"privacy.dp_sgd: the model wrote to {name!r} outside the clipped and noised step, "
                "so one record's effect has no bound. Keep no state in `forward`."
            )

    def clear_padding(self) -> None:
        """Take the noise off the embeddings' padding rows, which have to keep their values."""
        self.gradient[self._padding] = 0

    def _is_divisible(self) -> bool:
        """Whether a large model's plain batch may go through in parts, with the same gradient."""
        return (
            self._pretrained
            and not isinstance(self._loss, UserLoss)
            and not any(map(uses_batch_statistics, self._network.module.modules()))
        )

    def _passes(self, x: Tensor, y: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        most = self._records_in_a_pass(x)
        return zip(x.split(most), y.split(most), strict=True)

    def _records_in_a_pass(self, x: Tensor) -> int:
        most = records_in_a_pass(x, pretrained=self._is_large)
        # On text, that method writes out no record's gradient of a large matrix.
        if not x.is_floating_point() and isinstance(self._method, Tokenwise):
            return most
        return min(most, self._chunk)

    def _add_clipped(
        self, x: Tensor, y: Tensor, scale: float, clip_norm: float, sizes: np.ndarray | None
    ) -> None:
        used = self._per_record(x, y, self._gradients)
        norms = torch.stack([each.squared_norms() for _, each in used]).sum(0).sqrt_()

        def squared_norms_of_sums(rows: slice, size: int) -> np.ndarray:
            squares = [each.summed(rows, size).squared_norms() for _, each in used]
            return torch.stack(squares).sum(0).detach().cpu().numpy()

        if sizes is not None:
            found = person_norms(norms.detach().cpu().numpy(), sizes, squared_norms_of_sums)
            norms = torch.from_numpy(found).to(norms)
        factors = gaussian.clip_factors(norms, clip_norm)
        for total, each in used:
            total.add_(each.weighted_sum(factors), alpha=scale)

    def _add_large_person(self, x: Tensor, y: Tensor, scale: float, clip_norm: float) -> None:
        """One person whose records do not fit in one pass: sum them first, and clip that sum."""
        whole = torch.zeros_like(self._network.weights)
        parts = list(self._network.split(whole).values())[: len(self._gradients)]
        for records, labels in self._passes(x, y):
            for total, each in self._per_record(records, labels, parts):
                total.add_(each.weighted_sum(whole.new_ones(len(labels))))
        summed = whole[: len(self.gradient)]
        norm = torch.linalg.vector_norm(summed, dtype=torch.float64)
        self.gradient.add_(summed.mul_(gaussian.clip_factors(norm, clip_norm)), alpha=scale)

    def _per_record(
        self, x: Tensor, y: Tensor, totals: list[Tensor]
    ) -> list[tuple[Tensor, Gradients]]:
        """The gradients of each parameter that the records use, beside its one of `totals`."""
        with torch.enable_grad():
            found = self._method(x, y)
        return [(total, each) for total, each in zip(totals, found, strict=True) if each]

    def _add_plain(self, x: Tensor, y: Tensor, scale: float) -> None:
        with torch.enable_grad():
            loss = self._loss(self._forward(x), y).sum()
            gradients = torch.autograd.grad(loss, self._network.parameters, allow_unused=True)
        for total, gradient in zip(self._gradients, gradients, strict=True):
            if gradient is not None:
                total.add_(gradient, alpha=scale)

    @cached_property
    def _padding(self) -> Tensor:
        return padding_coordinates(self._network, self._loss)

    @cached_property
    def _method(self) -> Method:
        # Only the first turn in a process gets here, so this must not use up that turn's draws.
        with Streams.from_seed(0).as_global():
            return fastest_method(self._network, self._loss)(self._network, self._loss)
