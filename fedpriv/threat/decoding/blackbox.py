"""The user's transform as a fixed function, which a search for its inverse may call often."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import torch

from fedpriv.errors import RunError
from fedpriv.mechanisms.transform import Function, Transform
from fedpriv.streams import Streams

Map = Callable[[np.ndarray], np.ndarray]
"""From a flat vector to another of the same length."""

_OFFSET_DRAWS = 64


class BlackBox:
    """A random transform is held to one draw, with that draw's own noise taken out."""

    def __init__(self, transform: Transform, sample: np.ndarray, streams: Streams) -> None:
        self.size, self.typical = len(sample), root_mean_square(sample)
        """The length of an update, and the usual size of its values."""
        self._transform, self.streams = transform, streams
        # Building may be slow, so it is done once, unless the function changes as it is called.
        self._function: Function | None = transform.build(streams)
        first, second = self.on_matrix(sample), self.on_matrix(sample)
        if not np.array_equal(first, second, equal_nan=True):
            self._function = None
        self.is_random = not np.array_equal(
            self.draw(sample, 0), self.draw(sample, 1), equal_nan=True
        )
        self.offset, self._own_noise = np.zeros(self.size), np.zeros(self.size)
        """`offset` is the mean upload for an update of zeros."""
        with suppress(RunError):  # A transform need not accept an update of zeros.
            self._find_offset()

    def __call__(self, update: np.ndarray) -> np.ndarray:
        """The upload, in float64. It need not be finite."""
        return self.on_matrix(update) - self._own_noise

    def on_matrix(self, values: np.ndarray) -> np.ndarray:
        """The function's own result, for an array of any shape that it accepts."""
        result = self.on_tensor(torch.from_numpy(values.astype(np.float32, order="C")))
        return result.detach().numpy().astype(np.float64)

    def on_tensor(self, update: torch.Tensor) -> torch.Tensor:
        function = self._function or self._transform.build(self.streams)
        return self._transform.call(function, update, self.streams)

    def draw(self, update: np.ndarray, number: int) -> np.ndarray:
        """The upload as a client makes it, under a numbered draw of the random generators."""
        streams = self.streams.child("draw", number)
        return self._transform.of(update, streams).astype(np.float64)

    def signal(self, update: np.ndarray) -> np.ndarray:
        """The upload without fresh noise, under a draw that no decoder was fitted to.

        An update and its negative have the same norm, so even noise that follows the norm cancels.
        """
        if not self.is_random:
            return self.draw(update, 0)
        return self.offset + (self.draw(update, 0) - self.draw(-update, 0)) / 2

    def linear_part(self, update: np.ndarray) -> np.ndarray:
        """For an affine transform, the matrix times `update`.

        Every probe is made at one norm, which turns a scale that depends on it into a constant.
        """
        factor = self.typical / (root_mean_square(update) or 1.0)
        return (self(factor * update) - self.offset) / factor

    def _find_offset(self) -> None:
        zeros = np.zeros(self.size)
        at_zero = self(zeros)
        if not np.isfinite(at_zero).all():
            return
        if not self.is_random:
            self.offset = at_zero
            return
        total, squares = np.zeros(self.size), 0.0
        for number in range(_OFFSET_DRAWS if at_zero.any() else 0):
            upload = self.draw(zeros, number)
            total, squares = total + upload, squares + upload @ upload
        # For noise alone, the square of the sum is about the sum of the squares.
        if total @ total > 2 * squares:
            self.offset = total / _OFFSET_DRAWS
        self._own_noise = at_zero - self.offset


def root_mean_square(vector: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(vector, dtype=np.float64))))


def relative_error(found: np.ndarray, wanted: np.ndarray) -> float:
    """Infinite if `found` is not finite."""
    error = root_mean_square(found - wanted) / (root_mean_square(wanted) or 1.0)
    return error if np.isfinite(error) else np.inf


def direction_error(found: np.ndarray, wanted: np.ndarray) -> float:
    """The distance between the unit vectors: 0 if they agree, 1.41 if unrelated, 2 if opposed."""
    size = root_mean_square(found)
    if not 0 < size < np.inf:
        return 2**0.5
    return relative_error(found * (root_mean_square(wanted) / size), wanted)


def same_upload(found: np.ndarray, upload: np.ndarray, offset: np.ndarray) -> bool:
    """Whether each value agrees to about five digits, beyond what all uploads have in common."""
    sizes = np.abs(upload - offset)
    return bool((np.abs(found - upload) <= 1e-5 * sizes + 1e-9 * root_mean_square(sizes)).all())
