"""What a client sends, and the checks that it is well formed and finite."""

import math
from dataclasses import dataclass, field

import numpy as np
import torch

from fedpriv.errors import RunError
from fedpriv.mechanisms import gaussian

_BLOCK = 1 << 15  # a float32 sum this short is accurate, and BLAS does not split it between threads


class NonFiniteError(RunError):
    """A record, gradient or update holds NaN or infinity."""


@dataclass(frozen=True, eq=False)
class Upload:
    """A change to the global weights: all of it, or the values at some coordinates.

    Prefer `norm`, `scaled` and `noised` to reading `values`: a batched client's upload is held as
    a product of two small matrices, which those methods need not multiply out on the CPU.
    """

    values: np.ndarray  # float32
    indices: np.ndarray | None  # sorted int32; None when dense
    size: int
    count: float = field(default=0.0, kw_only=True)
    """One more number for the server to sum, such as adaptive clipping's. It is in no view."""

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + (0 if self.indices is None else self.indices.nbytes)

    @staticmethod
    def whole(values: np.ndarray) -> "Upload":
        """A dense upload of these values, which are not copied."""
        return Upload(values, None, len(values))

    @staticmethod
    def compact(values: np.ndarray) -> "Upload":
        """These values in the form that takes fewer bytes. An index costs as much as a value."""
        if 2 * np.count_nonzero(values) >= len(values):
            return Upload.whole(values)
        indices = np.flatnonzero(values).astype(np.int32)
        return Upload(values[indices], indices, len(values))

    def dense(self) -> np.ndarray:
        """The whole vector. For a dense upload this is `values` itself, not a copy."""
        if self.indices is None:
            return self.values
        vector = np.zeros(self.size, dtype=np.float32)
        vector[self.indices] = self.values
        return vector

    def norm(self) -> float:
        """The L2 norm. Raises NonFiniteError if a value is NaN or infinite."""
        return finite_norm(self.values, "the upload")

    def scaled(self, factor: float) -> "Upload":
        return Upload(self.values * factor, self.indices, self.size)

    def noised(self, deviation: float, rng: np.random.Generator) -> "Upload":
        """With Gaussian noise on every coordinate. This upload's values may be overwritten."""
        values = self.dense()
        gaussian.add_noise(torch.from_numpy(values), deviation, rng)
        return Upload.whole(values)

    def add_to(self, total: np.ndarray, weight: float = 1.0) -> None:
        values = self.values if weight == 1 else self.values * total.dtype.type(weight)
        if self.indices is None:
            total += values
        else:
            np.add.at(total, self.indices, values.astype(total.dtype, copy=False))


def check_upload(upload: Upload) -> None:
    """Raise RunError unless the upload has one finite value for each of its coordinates."""
    indices = upload.indices
    well_formed = upload.values.shape == (upload.size if indices is None else len(indices),)
    if well_formed and indices is not None and len(indices):
        # A repeated coordinate would add up to more than the norm that is clipped.
        rising = indices.dtype.kind in "iu" and (indices[1:] > indices[:-1]).all()
        well_formed = bool(rising and indices[0] >= 0 and indices[-1] < upload.size)
    if not well_formed or upload.values.dtype.kind != "f":
        raise RunError("the upload needs one value for each coordinate, in rising order.")
    finite_norm(upload.values, "the upload")


def finite_norm(values: np.ndarray, what: str, remedy: str = "") -> float:
    """The L2 norm, which is also the cheapest proof that no value is NaN or infinite."""
    flat = values.reshape(-1)
    blocks = (flat[first : first + _BLOCK] for first in range(0, len(flat), _BLOCK))
    square = sum(float(np.vdot(block, block)) for block in blocks)
    if not 1e-20 < square < math.inf:  # float32 may have overflowed or underflowed
        square = float(np.square(flat, dtype=np.float64).sum())
    if not math.isfinite(square):
        raise NonFiniteError(f"{what} holds NaN or infinite values. {remedy}".strip())
    return math.sqrt(square)
