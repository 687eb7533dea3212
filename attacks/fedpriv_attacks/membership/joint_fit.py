"""For `active` on a table: one fit of all rounds' updates, which allows for unknown records.

A row has so few values that neighbours share most of a gradient. One round then cannot tell them
apart, and a member that is no candidate passes for the candidates near it. So made-up rows stand
in for such members, and every row has one weight for all rounds.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy import linalg

from fedpriv.threat import Column, Records

MOST_CANDIDATES = 4000
"""The fit takes memory in the square of its rows, and time in the cube."""
_MOST_ROWS = 4500
_MOST_STAND_INS = 2000
_STAND_INS_EACH = 12
_LEAST_RIDGE, _RIDGE_STEP, _RIDGES = 0.01, 5.0, 7


def stand_ins(
    candidates: Records, unknown: int, columns: Sequence[Column], stream: np.random.Generator
) -> Records:
    """Rows like so many unknown ones. Each takes every column from one of two candidates."""
    count = min(_STAND_INS_EACH * unknown, _MOST_STAND_INS, _MOST_ROWS - len(candidates))
    first, second = (candidates.take(e) for e in stream.integers(len(candidates), size=(2, count)))
    is_first = stream.random((count, candidates.x[0].size)) < 0.5
    for column in columns:
        is_first[:, column.start : column.stop] = is_first[:, [column.start]]
    return Records(np.where(is_first.reshape(first.x.shape), first.x, second.x), first.y)


class JointFit:
    """The likeliest weights of the rows' gradients, if they and the updates' noise are normal."""

    def __init__(self, inputs: np.ndarray, candidates: int, unknown: int) -> None:
        """`inputs` are those of the first dense layer: the candidates', then the stand-ins'."""
        self._inputs, self._candidates = inputs, candidates
        # A candidate is a member half of the time, and the stand-ins share the unknown members.
        share = unknown / max(1, len(inputs) - candidates)
        is_candidate = np.arange(len(inputs)) < candidates
        self._means = np.where(is_candidate, 0.5, share)
        self._deviations = np.where(is_candidate, 0.5, math.sqrt(share))
        self._products = np.zeros((len(inputs), len(inputs)))
        self._matches, self._square, self._values = np.zeros(len(inputs)), 0.0, 0

    def add(self, errors: np.ndarray, sums: np.ndarray) -> None:
        """One round, in which row n would add `errors[n]` ⊗ `inputs[n]` to `sums`."""
        self._products += errors @ errors.T
        self._matches += np.vecdot(errors, self._inputs @ sums.T)
        self._square += float(np.square(sums).sum())
        self._values += int(np.count_nonzero(sums))

    def weights(self) -> np.ndarray:
        """The candidates' weights less their mean, or zeros if no update showed anything."""
        kernel = self._inputs @ self._inputs.T
        kernel *= self._products
        usual = kernel @ self._means
        if not self._square or not usual.any():
            return np.zeros(self._candidates)
        along = float(self._means @ self._matches)
        scale = along / float(self._means @ usual)
        matches = self._deviations * (self._matches - scale * usual)
        kernel *= self._deviations
        kernel *= self._deviations[:, None]
        square = max(self._square - scale * along, 1e-12 * self._square)
        return _likeliest(kernel, matches, square, self._values)[: self._candidates]


def _likeliest(kernel: np.ndarray, matches: np.ndarray, square: float, values: int) -> np.ndarray:
    """A ridge regression of so many values with this sum of squares. The ridge rises for as long
    as that makes them likelier, so it suits whatever noise and misfit they have."""
    diagonal, best, most = kernel.diagonal().copy(), np.zeros(len(kernel)), -math.inf
    for step in range(_RIDGES):
        ridge = _LEAST_RIDGE * _RIDGE_STEP**step * diagonal.mean()
        np.fill_diagonal(kernel, diagonal + ridge)
        factor = linalg.cho_factor(kernel.T, check_finite=False)
        fitted = linalg.cho_solve(factor, matches, check_finite=False)
        rest = max(square - float(matches @ fitted), 1e-9 * square)
        spread = np.log(np.square(factor[0].diagonal()) / ridge).sum()
        if (likelihood := -values * math.log(rest) - spread) < most:
            break
        best, most = fitted, likelihood
    return best
