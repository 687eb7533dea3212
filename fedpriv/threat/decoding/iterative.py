"""Decoders that solve for each upload, by running the transform on better and better guesses."""

from collections.abc import Iterator

import numpy as np
import torch
from scipy.sparse.linalg import LinearOperator, gmres, lsqr

from fedpriv.threat.decoding.blackbox import BlackBox, Map, relative_error, root_mean_square

_CORRECTIONS = 12
_SCALE_STEPS = 12
_NEWTON_STEPS = 12
_SOLVED = 3e-7


def corrected(box: BlackBox, rough: Map) -> Map:
    """A decoder that finds the scale that `rough` misses, and then removes its other errors."""

    def decode(upload: np.ndarray) -> np.ndarray:
        target = rough(upload)
        if not target.any():
            return target
        scale = _scale(lambda update: rough(box(update)), target)
        best, least = scale * target, np.inf
        guess = best
        for _ in range(_CORRECTIONS):
            reached = rough(box(guess))
            error = relative_error(reached, target)
            if error < least:
                best = guess
            if not _SOLVED < error < 0.8 * least:
                break
            least, guess = error, guess + scale * (target - reached)
        return best

    return decode


def _scale(round_trip: Map, target: np.ndarray) -> float:
    """The factor at which `target` comes back at its own size, or 1 if no factor changes that."""

    def miss(log: float) -> float:
        reached = round_trip(np.exp(log) * target)
        return float(np.log(root_mean_square(reached) / root_mean_square(target)))

    earlier, latest = (0.0, miss(0.0)), (-0.5, miss(-0.5))
    best = earlier
    for _ in range(_SCALE_STEPS):
        if abs(latest[1]) < abs(best[1]) - 1e-6:
            best = latest
        slope = (latest[1] - earlier[1]) / (latest[0] - earlier[0])
        if not (abs(slope) > 1e-3 and abs(latest[1]) > _SOLVED):
            break
        log = latest[0] - float(np.clip(latest[1] / slope, -2, 2))
        earlier, latest = latest, (log, miss(log))
    return float(np.exp(best[0]))


def krylov_decoder(box: BlackBox, steps: int) -> Map:
    """GMRES, for a linear map with few distinct eigenvalues, such as a few reflections."""
    operator = LinearOperator((box.size, box.size), box.linear_part, dtype=np.float64)
    return lambda upload: gmres(
        operator, upload - box.offset, rtol=_SOLVED, restart=steps, maxiter=1
    )[0]


def gradient_decoders(box: BlackBox) -> Iterator[Map]:
    """Gauss-Newton, for a transform that PyTorch can differentiate."""
    start = box.typical * box.streams.numpy("start").standard_normal(box.size)
    if not box.is_random and _jacobian(box, start).rmatvec(start).any():
        yield lambda upload: _gauss_newton(box, start, upload)


def _gauss_newton(box: BlackBox, guess: np.ndarray, upload: np.ndarray) -> np.ndarray:
    residual = upload - box(guess)
    for _ in range(_NEWTON_STEPS):
        step = lsqr(_jacobian(box, guess), residual, atol=1e-6, btol=1e-6, iter_lim=20)[0]
        for share in (1, 0.25, 0.05):
            left = upload - box(guess + share * step)
            if root_mean_square(left) < 0.99 * root_mean_square(residual):
                break
        else:
            break
        guess, residual = guess + share * step, left
        if root_mean_square(residual) < _SOLVED * root_mean_square(upload - box.offset):
            break
    return guess


def _jacobian(box: BlackBox, update: np.ndarray) -> LinearOperator:
    with torch.enable_grad():
        given = torch.from_numpy(update).float().requires_grad_()
        result = box.on_tensor(given.clone())
        # The gradient is linear in these weights, so its own gradient multiplies from the right.
        weights = torch.zeros_like(result, requires_grad=True)
        (pulled,) = torch.autograd.grad(result, given, weights, create_graph=True)

    def product(output: torch.Tensor, source: torch.Tensor) -> Map:
        return lambda vector: (
            torch.autograd.grad(
                output, source, torch.from_numpy(vector).float(), retain_graph=True
            )[0]
            .double()
            .numpy()
        )

    shape = box.size, box.size
    return LinearOperator(shape, product(pulled, weights), product(result, given), dtype=np.float64)
