"""Products with records that are mostly zeros, such as digits or one-hot columns, on the CPU."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

_SPARSE_BELOW = 0.3  # the share of non-zero values under which skipping zeros beats BLAS
_PANEL = 64  # columns of the dense factor at a time, so that they stay in cache


def is_sparse(x: np.ndarray) -> bool:
    return bool(np.count_nonzero(x != 0) < _SPARSE_BELOW * x.size)


def panels(matrix: Tensor) -> list[Tensor]:
    """A dense factor, in the form that `SparseRows.times` reads."""
    parts = matrix.split(_PANEL, dim=1)
    # PyTorch starts its memory on a cache line, and NumPy is the faster to transpose into it.
    copies = [each.new_empty(each.shape) for each in parts]
    for copy, part in zip(copies, parts, strict=True):
        np.copyto(copy.numpy(), part.numpy())
    return copies


@dataclass(frozen=True, eq=False)
class SparseRows:
    """A float32 matrix of fewer than 2³¹ values, as compressed rows."""

    values: np.ndarray
    columns: np.ndarray
    counts: np.ndarray
    """How many of the values each row has."""
    width: int

    @staticmethod
    def of(x: np.ndarray) -> "SparseRows":
        width, places = x.shape[1], np.flatnonzero(x != 0)
        firsts = np.arange(len(x) + 1) * width
        counts = np.diff(places.searchsorted(firsts))
        columns = (places - firsts[:-1].repeat(counts)).astype(np.int32)
        return SparseRows(x.take(places).astype(np.float32, copy=False), columns, counts, width)

    @staticmethod
    def stacked(parts: Sequence["SparseRows"]) -> "SparseRows":
        return SparseRows(
            np.concatenate([each.values for each in parts]),
            np.concatenate([each.columns for each in parts]),
            np.concatenate([each.counts for each in parts]),
            parts[0].width,
        )

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + self.columns.nbytes + self.counts.nbytes

    def dense(self) -> np.ndarray:
        x = np.zeros((len(self.counts), self.width), dtype=np.float32)
        x.put(np.arange(0, x.size, self.width).repeat(self.counts) + self.columns, self.values)
        return x

    def transposed(self) -> "SparseRows":
        from scipy.sparse import csr_array

        rows, parts = len(self.counts), (self.values, self.columns, self._starts)
        turned = csr_array(parts, shape=(rows, self.width)).tocsc()
        columns = turned.indices.astype(np.int32, copy=False)
        return SparseRows(turned.data, columns, np.diff(turned.indptr), rows)

    def times(self, factor: Sequence[Tensor]) -> Tensor:
        """The product with a matrix's `panels`. No row's bits depend on another row."""
        columns, starts, values = map(torch.from_numpy, (self.columns, self._starts, self.values))
        products = [
            torch.embedding_bag(
                panel, columns, starts, per_sample_weights=values, include_last_offset=True
            )[0]
            for panel in factor
        ]
        return torch.cat(products, dim=1)

    @cached_property
    def _starts(self) -> np.ndarray:
        starts = np.zeros(len(self.counts) + 1, dtype=np.int32)
        np.cumsum(self.counts, out=starts[1:])
        return starts
