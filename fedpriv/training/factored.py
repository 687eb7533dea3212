"""Uploads whose first dense layer is held as a product of two small matrices.

SGD changes a dense layer by Σ eᵢxᵢᵀ over the client's records xᵢ. For a client with few records,
the norm of that change and its share of a sum cost less than writing it out.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedpriv.mechanisms import Upload, gaussian
from fedpriv.training.inputs import Inputs, summed_products

_ROUNDING = 2.0**-23
# A norm is taken from the factors only within these limits, where float32 keeps it accurate.
_MOST_CANCELLATION = 1e3
_SMALLEST_SQUARE, _LARGEST_SQUARE = 1e-10, 1e16


def aligned(side: int) -> int:
    """A matrix's side, padded so that BLAS meets each client's matrix at the same alignment."""
    return side + -side % 4


@dataclass(frozen=True)
class FirstLayer:
    """Where the product of two factors lies in a network's flat vector."""

    units: int
    input_shape: tuple[int, ...]
    margins: tuple[int, ...]
    """The zeros that the model puts left of, right of, above and below a record, if any."""

    @property
    def padded_shape(self) -> tuple[int, ...]:
        """The weight's shape, with the columns laid out as the padded record."""
        sides = list(self.input_shape)
        for index, margin in enumerate(self.margins):
            sides[-1 - index // 2] += margin
        return self.units, *sides

    def cropped(self, weight: Tensor) -> Tensor:
        """The weight without the columns that only ever meet zeros."""
        inwards = [-margin for margin in self.margins]
        return functional.pad(weight.view(self.padded_shape), inwards).flatten(1)

    def vector(self, product: Tensor, rest: Tensor) -> Tensor:
        """A flat vector, from a cropped weight and what follows. Spare rows and columns go."""
        weight = product[: self.units, : math.prod(self.input_shape)].unflatten(1, self.input_shape)
        return torch.cat([functional.pad(weight, self.margins).reshape(-1), rest])


@dataclass(frozen=True, kw_only=True, eq=False)
class Factors:
    """Some clients' updates. Client c changes the first weight by `errors[c]ᵀ @ inputs[c]`."""

    layer: FirstLayer
    inputs: Sequence[Inputs]
    errors: Tensor
    """Clients × records × units."""
    rest: Tensor
    """Clients × the values that follow the first weight in the network's flat vector."""

    @cached_property
    def size(self) -> int:
        return math.prod(self.layer.padded_shape) + self.rest.shape[1]

    @cached_property
    def norms(self) -> list[float]:
        """Each update's norm, rounded up, or NaN where the factors do not give it accurately.

        Terms that cancel leave rounding errors behind, in the norm and in a sum. Both grow with
        the sum of the terms' lengths, so the norm is raised in proportion to that. The margin
        covers one rounding of each inner product and not of a long sum, so sums are in float64.
        """
        errors, gram = self.errors.double(), torch.stack([each.gram for each in self.inputs])
        overlaps = errors @ errors.mT
        error_squares, input_squares = (
            each.diagonal(0, 1, 2).cpu().numpy().astype(np.float64) for each in (overlaps, gram)
        )
        shares = overlaps.mul_(gram).sum(2).cpu().numpy()
        with np.errstate(all="ignore"):
            squares = shares.sum(1) + self.rest.square().sum(1).cpu().numpy()
            uncancelled = np.sqrt(error_squares * input_squares).sum(1) ** 2
            largest = np.maximum(np.maximum(error_squares, input_squares).max(1), squares)
            is_accurate = (
                (uncancelled <= _MOST_CANCELLATION * squares)
                & (squares > _SMALLEST_SQUARE)
                & (largest < _LARGEST_SQUARE)
            )
            norms = np.sqrt(squares + _ROUNDING * uncancelled)
        return np.where(is_accurate, norms, np.nan).tolist()

    def upload(self, client: int, scale: float = 1.0) -> Upload:
        """One client's update times `scale`. It is written out unless its norm is known."""
        upload = FactoredUpload(size=self.size, factors=self, client=client, scale=scale)
        is_known = abs(scale) <= 1 and not math.isnan(self.norms[client])
        return upload if is_known else Upload.whole(upload.values)


@dataclass(frozen=True, kw_only=True, eq=False)
class FactoredUpload(Upload):
    """A dense upload whose `values` are multiplied out when they are first read.

    Its factors hold the client's records, so only those values may reach a strategy or an attack.
    """

    values: np.ndarray = field(init=False, repr=False)
    indices: None = field(default=None, init=False)
    factors: Factors = field(repr=False)
    client: int
    """Its place in `factors`."""
    scale: float

    def __getattr__(self, name: str) -> Any:
        if name != "values":
            raise AttributeError(name)
        return vars(self).setdefault(name, self._on_device().cpu().numpy())

    @property
    def nbytes(self) -> int:
        return self.size * np.dtype(np.float32).itemsize

    @property
    def parts(self) -> tuple[Tensor, Tensor, Tensor]:
        """This client's errors, inputs and other values, before scaling."""
        factors, client = self.factors, self.client
        return factors.errors[client], factors.inputs[client].dense(), factors.rest[client]

    def norm(self) -> float:
        return abs(self.scale) * self.factors.norms[self.client]

    def scaled(self, factor: float) -> "FactoredUpload":
        return replace(self, scale=self.scale * factor)

    def noised(self, deviation: float, rng: np.random.Generator) -> Upload:
        values = self._on_device()
        gaussian.add_noise(values, deviation, rng)
        return Upload.whole(values.cpu().numpy())

    def _on_device(self) -> Tensor:
        errors, inputs, rest = self.parts
        return self.factors.layer.vector((errors * self.scale).T @ inputs, rest * self.scale)


class UploadSum:
    """A weighted sum of uploads. Factored ones are added as factors, on their device."""

    def __init__(self, size: int) -> None:
        self._total = np.zeros(size, dtype=np.float32)
        self._factored: dict[FirstLayer, list[tuple[FactoredUpload, float]]] = {}

    def add(self, upload: Upload, weight: float) -> None:
        if isinstance(upload, FactoredUpload):
            # The products are taken together at the end, as one.
            self._factored.setdefault(upload.factors.layer, []).append((upload, weight))
        else:
            upload.add_to(self._total, weight)

    def total(self) -> np.ndarray:
        total = self._total
        for layer, terms in self._factored.items():
            uploads = [upload for upload, _ in terms]
            inputs = [each.factors.inputs[each.client] for each in uploads]
            errors, rests = _gathered(uploads)
            scales = np.array([weight * each.scale for each, weight in terms], dtype=np.float32)
            of_records = scales.repeat([len(each.gram) for each in inputs])
            first = summed_products(errors * errors.new_tensor(of_records)[:, None], inputs)
            total = total + layer.vector(first, rests.new_tensor(scales) @ rests).cpu().numpy()
        return total


def _gathered(uploads: Sequence[FactoredUpload]) -> tuple[Tensor, Tensor]:
    """The errors of all their records, and each one's other values, before scaling."""
    factors = uploads[0].factors
    whole = [(factors, client) for client in range(len(factors.inputs))]
    if [(each.factors, each.client) for each in uploads] == whole:
        return factors.errors.flatten(0, 1), factors.rest
    return (
        torch.cat([each.factors.errors[each.client] for each in uploads]),
        torch.stack([each.factors.rest[each.client] for each in uploads]),
    )
