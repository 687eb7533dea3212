"""Take apart a dense layer's update, which is a sum of one outer product for each record.

A matrix here is units × (values + 1): the weights' change, then the bias's. A record x adds
δ ⊗ (x, 1) to it, where δ is zero at every ReLU that the record left off.
"""

import numpy as np

_GAP = 100.0
_STARTS = 48
_ITERATIONS = 24
_PASSES = 8
_MOST_ENUMERATED = 14
_MOST_UNITS_TESTED = 128
_NEARLY_BINARY = 0.05


def exact_rank(singular: np.ndarray) -> int | None:
    """The number of singular values above a clear drop to rounding error, if there is one."""
    floored = np.maximum(singular, singular[0] * 1e-9)
    drops = np.flatnonzero(floored[:-1] > _GAP * floored[1:])
    small = drops[floored[drops + 1] < 1e-4 * floored[0]]
    return int(small[0]) + 1 if len(small) else None


def unmix(
    left: np.ndarray, right: np.ndarray, layer: np.ndarray, stream: np.random.Generator
) -> np.ndarray:
    """The records in `left @ right`, each up to its scale; `left` has orthonormal columns.

    Mixing two δs fills in their zeros, so the δs are the sparsest basis of the column space.
    `layer` holds the weights and biases themselves, which say where a guess's zeros should be.
    """
    rank = left.shape[1]
    if rank == 1:
        return right
    rows = left / np.linalg.norm(left, axis=1, keepdims=True).clip(min=1e-300)
    basis, costs = np.eye(rank), np.full(rank, np.inf)
    for _ in range(_PASSES):
        improved = False
        for index in range(rank):
            # Any vector that is not orthogonal to this normal keeps the basis independent.
            normal = np.linalg.inv(basis)[index]
            starts = stream.exponential(size=(_STARTS, len(rows))) ** 4
            guess = normal @ right
            if guess[-1]:
                levels = layer @ guess / guess[-1]
                jitter = np.geomspace(0.01, 1, _STARTS // 2)[:, None] * levels.std()
                starts[::2] = levels + jitter * stream.normal(size=starts[::2].shape) < -jitter
            vector, cost = _sparsest(rows, normal / np.linalg.norm(normal), starts)
            if cost < costs[index] - 0.5:
                basis[:, index], costs[index], improved = vector, cost, True
        if not improved:
            break
    return np.linalg.solve(basis, right)


def unmix_single_output(
    left: np.ndarray, right: np.ndarray, outgoing: np.ndarray
) -> np.ndarray | None:
    """As `unmix`, for ReLUs that feed one output through the weights `outgoing`; None on failure.

    There the difference of two δs is as sparse as either. But each δ, over those weights, is a
    multiple of a vector of 0s and 1s, and the column space has few others.
    """
    from scipy.linalg import qr

    rank = left.shape[1]
    # The largest weights change least, for their size, over a round's steps.
    strong = np.argsort(-np.abs(outgoing))[: min(np.count_nonzero(outgoing), _MOST_UNITS_TESTED)]
    if rank > _MOST_ENUMERATED or len(strong) < 2 * rank:
        return None
    rows = left[strong] / outgoing[strong, None]
    pivots = qr(left[strong].T, mode="r", pivoting=True)[1][:rank]
    bits = np.arange(1, 2**rank)[:, None] >> np.arange(rank) & 1
    patterns = bits @ (rows @ np.linalg.pinv(rows[pivots])).T
    misses = np.minimum(np.abs(patterns), np.abs(patterns - 1)).mean(axis=1)
    best = np.argsort(misses)[:rank]
    if misses[best].max() > _NEARLY_BINARY or np.linalg.matrix_rank(bits[best]) < rank:
        return None
    # A pattern is only nearly right after several steps, but its zeros give the δ exactly.
    idle = [left[strong] * (pattern < _NEARLY_BINARY)[:, None] for pattern in patterns[best]]
    basis = np.column_stack([np.linalg.eigh(each.T @ each)[1][:, 0] for each in idle])
    return np.linalg.solve(basis, right) if np.linalg.matrix_rank(basis) == rank else None


def _sparsest(
    rows: np.ndarray, normal: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, float]:
    """A unit vector off the plane of `normal` that most rows are orthogonal to; how many are not.

    Iteratively reweighted least squares (Chartrand and Yin 2008), from many starts at once.
    """
    count, rank = rows.shape
    squares = (rows[:, :, None] * rows[:, None, :]).reshape(count, -1)
    for softness in np.geomspace(5e-4, 1e-11, _ITERATIONS):
        systems = (weights @ squares).reshape(-1, rank, rank) + 1e-9 * np.eye(rank)
        vectors = np.linalg.solve(systems, normal)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        misses = np.square(vectors @ rows.T)
        weights = 1 / (misses + softness)
    costs = (misses / (misses + 1e-7)).sum(axis=1)
    costs[np.abs(vectors @ normal) < 1e-3] = np.inf
    return vectors[costs.argmin()], float(costs.min())


def complete(matrix: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, float]:
    """One record, up to its scale, from some entries of its matrix; and the share left unfitted.

    Each known entry ties a unit to a value, so the scale spreads from the fullest column.
    """
    entries, weights = np.where(known, matrix, 0), known.astype(np.float64)
    record = np.zeros(matrix.shape[1])
    record[known.sum(axis=0).argmax()] = 1
    for _ in range(8):
        delta = entries @ record / (weights @ record**2).clip(min=1e-300)
        record = delta @ entries / (delta**2 @ weights).clip(min=1e-300)
    residual = np.linalg.norm(entries - weights * np.outer(delta, record))
    return record, float(residual / (np.linalg.norm(entries) + 1e-300))
