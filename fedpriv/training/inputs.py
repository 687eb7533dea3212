"""A small client's records as the first dense layer reads them, and their products with matrices.

A client whose records are mostly zeros has them in sparse form. That depends on its own records
alone, so its products have the same bits in any group.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fedpriv.models.sparse import SparseRows, is_sparse, panels


@dataclass(frozen=True, eq=False)
class Inputs:
    """One client's records."""

    values: Tensor | SparseRows
    """Records × features."""
    gram: Tensor
    """The inner products of the records. They are summed in float64 and rounded once, since a clip
    rests on them, and float32 sums of equal terms all err to the same side."""

    @staticmethod
    def each_of(values: Tensor) -> list["Inputs"]:
        """From clients × records × features. They may share its memory."""
        if not values.is_cpu:
            wide = values.double()
            return list(map(Inputs, values, (wide @ wide.mT).float()))
        array = values.numpy()
        gram = torch.empty(*array.shape[:2], array.shape[1])
        with np.errstate(all="ignore"):
            for x, product in zip(array, gram.numpy(), strict=True):
                x = x.astype(np.float64)
                product[:] = x @ x.T  # NumPy computes only one triangle
        own = (SparseRows.of(x) if is_sparse(x) else torch.from_numpy(x) for x in array)
        return list(map(Inputs, own, gram))

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + self.gram.nbytes

    def detached(self) -> "Inputs":
        """The same, without a hold on the memory of other clients."""
        values = self.values.clone() if isinstance(self.values, Tensor) else self.values
        return Inputs(values, self.gram.clone())

    def dense(self) -> Tensor:
        if isinstance(self.values, Tensor):
            return self.values
        return torch.from_numpy(self.values.dense())


def products(inputs: Sequence[Inputs], weight: Tensor) -> Tensor:
    """Clients × records × units, from inputs of one shape and a weight of units × features."""
    dense, sparse = _by_form(inputs)
    parts = []
    if dense:
        values = torch.stack(list(dense.values()))
        parts.append(values @ weight.T.contiguous().expand(len(dense), -1, -1))
    if sparse:
        rows = SparseRows.stacked(list(sparse.values()))
        parts.append(rows.times(panels(weight.T)).view(len(sparse), -1, len(weight)))
    if len(parts) == 1:
        return parts[0]
    return torch.cat(parts)[torch.tensor([*dense, *sparse]).argsort()]


def summed_products(errors: Tensor, inputs: Sequence[Inputs]) -> Tensor:
    """`errorsᵀ @ inputs`, as units × features. `errors` has a row for each client's each record."""
    dense, sparse = _by_form(inputs)
    of_dense = of_sparse = errors
    if dense and sparse:
        own = errors.split([len(each.gram) for each in inputs])
        of_dense, of_sparse = (torch.cat([own[at] for at in form]) for form in (dense, sparse))
    parts = []
    if dense:
        parts.append(of_dense.T @ torch.cat(list(dense.values())))
    if sparse:
        turned = SparseRows.stacked(list(sparse.values())).transposed()
        parts.append(turned.times(panels(of_sparse)).T)
    return sum(parts[1:], parts[0])


def _by_form(inputs: Sequence[Inputs]) -> tuple[dict[int, Tensor], dict[int, SparseRows]]:
    values = dict(enumerate(each.values for each in inputs))
    return (
        {at: each for at, each in values.items() if isinstance(each, Tensor)},
        {at: each for at, each in values.items() if isinstance(each, SparseRows)},
    )
