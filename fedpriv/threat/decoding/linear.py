"""Decoders for linear maps: measure the matrix, in a basis that leaves it few entries."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import fft, sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import splu

from fedpriv.threat.decoding.bases import inverse_bases
from fedpriv.threat.decoding.blackbox import Map, relative_error

_MOST_ENTRIES = 20_000_000
_WIDEST = 2048
_MOST_PASSES = 10
_RADIX = 64
_NEGLIGIBLE = 1e-4
_MEASURED = 1e-3


def is_linear(forward: Map, size: int, rng: np.random.Generator, tolerance: float = 0.02) -> bool:
    first, second = rng.standard_normal((2, size))
    both = forward(first - 0.5 * second)
    return (
        bool(both.any())
        and relative_error(forward(first) - 0.5 * forward(second), both) < tolerance
    )


def linear_decoders(forward: Map, size: int, rng: np.random.Generator) -> Iterator[Map]:
    response = forward(_impulse(size, 0))
    spectrum = fft.rfft(response)
    yield lambda upload: fft.irfft(fft.rfft(upload) / spectrum, size)  # a circular convolution

    width, before, after = _sparsest_form(forward, response, rng)
    if width > _WIDEST or width * size > _MOST_ENTRIES:
        return
    matrix = _measure(lambda vector: after(forward(before(vector))), size, width, rng)
    for solve in _solvers(matrix, width):
        yield partial(_composed, after, solve, before)


def _composed(first: Map, second: Map, third: Map, vector: np.ndarray) -> np.ndarray:
    return third(second(first(vector)))


def _impulse(size: int, place: int) -> np.ndarray:
    vector = np.zeros(size)
    vector[place] = 1
    return vector


def _sparsest_form(
    forward: Map, first_column: np.ndarray, rng: np.random.Generator
) -> tuple[int, Map, Map]:
    """About how many entries a column has, between the maps to put before and after `forward`."""
    size = len(first_column)
    reached = np.flatnonzero(np.abs(first_column) > 1e-6 * np.abs(first_column).max())
    # The first column of most bases is positive, so it shows any signs that were flipped last.
    signs = np.where(first_column < 0, -1.0, 1.0)
    impulses = [_impulse(size, place) for place in rng.integers(size, size=4)]
    responses = [forward(each) for each in impulses]
    same, *others = inverse_bases(size, int(np.ptp(reached)) + 1)

    def widest(columns: Iterator[np.ndarray], limit: int) -> int:
        most = 0
        for sizes in map(np.abs, columns):
            most = max(most, int((sizes > _MEASURED * sizes.max()).sum()) or size)
            if most >= limit:
                break
        return most

    best = widest(iter(responses), size), same, same
    for basis in others:
        if best[0] <= 2:
            break
        for after in (basis, partial(_composed, signs.__mul__, basis, same)):
            if (width := widest(map(after, responses), best[0])) < best[0]:
                best = width, same, after
        if (width := widest(map(forward, map(basis, impulses)), best[0])) < best[0]:
            best = width, basis, same
    return best


def _measure(forward: Map, size: int, width: int, rng: np.random.Generator) -> sparse.csc_array:
    """Probe many columns at once (Curtis, Powell and Reid 1974), and keep the entries that are
    alone in their row. Each pass groups the columns anew, less what is known already."""
    groups = min(size, width + width // 8 + 1)
    checks = rng.standard_normal((4, size))
    wanted = np.stack([forward(each) for each in checks])
    floors = _NEGLIGIBLE * np.sqrt(np.square(wanted).mean(axis=0))
    matrix, order, error = sparse.csc_array((size, size)), np.arange(size), 1.0
    for _ in range(_MOST_PASSES):
        found = [
            _lone_entries(forward, matrix, order[first::groups], floors, rng)
            for first in range(groups)
        ]
        values, rows, columns = map(np.concatenate, zip(*found, strict=True))
        matrix = matrix + sparse.csc_array((values, (rows, columns)), shape=matrix.shape)
        earlier, error = error, relative_error(checks @ matrix.T, wanted)
        if error < _MEASURED or error > 0.95 * earlier:
            break
        order = rng.permutation(size)
    return matrix


def _lone_entries(
    forward: Map,
    known: sparse.csc_array,
    columns: np.ndarray,
    floors: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Values, rows and columns. Probes weighted by the digits of a column's number reveal it."""
    # Under random signs a running sum stays small, and so keeps its digits in float32.
    part, signs = known[:, columns], rng.choice([-1.0, 1.0], len(columns))

    def unexplained(weights: np.ndarray) -> np.ndarray:
        probe = np.zeros(len(floors))
        probe[columns] = signs * weights
        return forward(probe) - part @ probe[columns]

    values = unexplained(np.ones(len(columns)))
    rows = np.flatnonzero(np.abs(values) > floors)
    values, numbers, unit = values[rows], np.zeros(len(rows), dtype=np.int64), 1
    while unit < len(columns) and len(rows):
        weights = (np.arange(len(columns)) // unit % _RADIX + 1) / _RADIX
        digits = np.rint(unexplained(weights)[rows] / values * _RADIX) - 1
        numbers += unit * digits.clip(0, _RADIX - 1).astype(np.int64)
        unit *= _RADIX
    numbers = numbers.clip(max=len(columns) - 1)
    weights = rng.uniform(-1, 1, len(columns))
    misses = np.abs(unexplained(weights)[rows] - values * weights[numbers])
    alone = misses < _MEASURED * np.abs(values) + floors[rows] / 10
    values = values * signs[numbers]
    return values[alone], rows[alone].astype(np.int32), columns[numbers[alone]].astype(np.int32)


def _solvers(matrix: sparse.csc_array, width: int) -> Iterator[Map]:
    """The transpose, which is enough for orthogonal columns; then a factorisation."""
    lengths = matrix.power(2).sum(axis=0).clip(min=1e-300)
    yield lambda vector: matrix.T @ vector / lengths
    size = matrix.shape[0]
    graph = sparse.block_array([[None, matrix], [matrix.T, None]], format="csr")
    place = np.argsort(csgraph.reverse_cuthill_mckee(graph, symmetric_mode=True))
    rows, columns = matrix.nonzero()
    # The factors of a matrix that is neither banded nor made of blocks would fill the memory.
    if len(rows) and np.abs(place[rows] - place[size + columns]).max() <= 8 * width + 8:
        yield splu(matrix).solve
