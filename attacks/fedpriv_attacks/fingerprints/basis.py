"""Few and nearly uncorrelated coordinates for the ways in which owners' gradients differ.

Each weight matrix is turned to the principal axes of its rows and of its columns, as in K-FAC.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from fedpriv.threat import Slot

_MOST_OUTPUTS = 64
_MOST_INPUTS = 128


class Basis:
    def __init__(self, slots: Sequence[Slot], sample: Tensor) -> None:
        """`sample` holds one flat gradient in each row."""
        self._slots = slots
        self._axes: dict[Slot, tuple[Tensor, Tensor]] = {}
        for slot in slots:
            if len(slot.shape) > 1:
                matrices = _piece(sample, slot).unflatten(1, (slot.shape[0], -1))
                right = _principal_axes(matrices.flatten(0, 1), _MOST_INPUTS)
                left = _principal_axes((matrices @ right).mT.flatten(0, 1), _MOST_OUTPUTS)
                self._axes[slot] = left, right

    def project(self, vectors: Tensor) -> Tensor:
        """The coordinates of each row."""
        pieces = []
        for slot in self._slots:
            piece = _piece(vectors, slot)
            if slot in self._axes:
                left, right = self._axes[slot]
                piece = (left.T @ (piece.unflatten(1, (len(left), -1)) @ right)).flatten(1)
            pieces.append(piece)
        return torch.cat(pieces, dim=1)


def _piece(vectors: Tensor, slot: Slot) -> Tensor:
    return vectors[:, slot.span]


def _principal_axes(rows: Tensor, most: int) -> Tensor:
    if rows.shape[1] <= 2 * most:
        return torch.linalg.eigh((rows.T @ rows).double())[1][:, -most:].float()
    return torch.svd_lowrank(rows, q=min(most, len(rows)), niter=1)[2]
