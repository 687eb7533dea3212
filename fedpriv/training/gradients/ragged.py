"""A matrix's per-record gradients as sums of outer products, for records of unequal lengths.

The norms come from products of Gram matrices (Li et al. 2022), and the clipped sum from the same
factors (Bu et al. 2023), so no record's gradient has to be multiplied out.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import torch
from torch import Tensor

from fedpriv.training.persons import ROUND_OFF


@dataclass(frozen=True)
class Products:
    """The outer products `left[t] ⊗ right[t]` that one call of a layer adds to its gradient."""

    left: Tensor
    """Positions × rows. For an embedding, the number of the one row that each position reads."""
    right: Tensor
    """Positions × columns."""
    bounds: list[int]
    """Record i has the positions from `bounds[i]` up to `bounds[i + 1]`."""

    @classmethod
    def by_record(cls, left: Tensor, right: Tensor, records: Tensor, count: int) -> "Products":
        """Sort the positions by their record's number, and drop those of record -1."""
        if bool((records < 0).any() or (records[1:] < records[:-1]).any()):
            order = records.argsort(stable=True)[int((records < 0).sum()) :]
            left, right, records = left[order], right[order], records[order]
        return cls(left, right, [0, *records.bincount(minlength=count).cumsum(0).tolist()])


@dataclass(frozen=True)
class Ragged:
    """One matrix's gradients. A tied weight has products from each of its uses."""

    shape: tuple[int, int]
    uses: tuple[Products, ...]

    @property
    def count(self) -> int:
        return len(self.uses[0].bounds) - 1

    def explicit(self) -> Tensor:
        gradients = self.uses[0].right.new_zeros(self.count, *self.shape)
        for record, total in enumerate(gradients):
            for left, right in self._factors(record):
                _add_products(total, left, right)
        return gradients

    def squared_norms(self) -> Tensor:
        """With an allowance for the round-off of `weighted_sum`, where tokens cancel each other."""
        squares = [self._squared_norm(record) for record in range(self.count)]
        norms = torch.stack(squares).clamp_(min=0).sqrt()
        norms += ROUND_OFF * sum(map(_uncancelled, self.uses))
        return norms.square().to(self.uses[0].right.dtype)

    def weighted_sum(self, factors: Tensor) -> Tensor:
        total = self.uses[0].right.new_zeros(self.shape)
        for use in self.uses:
            lengths = torch.tensor(use.bounds, device=factors.device).diff()
            weights = factors.repeat_interleave(lengths).unsqueeze(1)
            rows = slice(use.bounds[0], use.bounds[-1])
            _add_products(total, use.left[rows], use.right[rows] * weights)
        return total

    def summed(self, rows: slice, size: int) -> "Ragged":
        """The sum of each `size` of these records in a row."""
        kept = slice(rows.start, rows.stop + 1, size)
        return Ragged(
            self.shape, tuple(Products(u.left, u.right, u.bounds[kept]) for u in self.uses)
        )

    def is_smaller_explicit(self) -> bool:
        """Whether the gradients take less memory than their factors, as those of LoRA do."""
        held = sum(use.left.numel() + use.right.numel() for use in self.uses)
        return self.count * self.shape[0] * self.shape[1] <= held

    def _factors(self, record: int) -> list[tuple[Tensor, Tensor]]:
        spans = [(use, slice(*use.bounds[record : record + 2])) for use in self.uses]
        return [(use.left[span], use.right[span]) for use, span in spans if span.start < span.stop]

    def _squared_norm(self, record: int) -> Tensor:
        # In float32, the Gram matrices would lose a norm whose terms cancel to a thousandth.
        factors = [
            (left.double() if left.dim() > 1 else left, right.double())
            for left, right in self._factors(record)
        ]
        rows, columns = self.shape
        total = self.uses[0].right.new_zeros((), dtype=torch.float64)
        if max((len(right) for _, right in factors), default=0) * (rows + columns) > rows * columns:
            gradient = total.new_zeros(self.shape)
            for left, right in factors:
                _add_products(gradient, left, right)
            return torch.linalg.vector_norm(gradient).square()
        for each in factors:
            total += _inner_product(each, each)
        for one, other in combinations(factors, 2):
            total += 2 * _inner_product(one, other)
        return total


def _uncancelled(use: Products) -> Tensor:
    """For each record, the sum of its products' norms."""
    rows = slice(use.bounds[0], use.bounds[-1])
    norms = use.right[rows].norm(dim=1).double()
    if use.left.dim() > 1:
        norms *= use.left[rows].norm(dim=1)
    return torch.stack([each.sum() for each in norms.split(np.diff(use.bounds).tolist())])


def _add_products(total: Tensor, left: Tensor, right: Tensor) -> None:
    if left.dim() > 1:
        total.addmm_(left.T, right)
    elif total.is_cpu:
        total.index_add_(0, left, right)
    else:
        total.index_put_((left,), right, accumulate=True)  # on a GPU, index_add_ is not repeatable


def _inner_product(one: tuple[Tensor, Tensor], other: tuple[Tensor, Tensor]) -> Tensor:
    """⟨Σ aᵢ ⊗ bᵢ, Σ cⱼ ⊗ dⱼ⟩ = Σ (aᵢ · cⱼ)(bᵢ · dⱼ), where a row number is a one-hot vector."""
    if one[0].dim() < other[0].dim():
        one, other = other, one
    (a, b), (c, d) = one, other
    if c.dim() > 1:
        overlap = a @ c.T
    elif a.dim() > 1:
        overlap = a[:, c]
    else:
        overlap = a.unsqueeze(1) == c
    return (overlap * (b @ d.T)).sum()
