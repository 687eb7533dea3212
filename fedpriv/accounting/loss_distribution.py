"""The tight accountant: privacy loss distributions, composed by FFT.

Every approximation errs towards a larger δ:

- A loss between two grid points is split between them so that its mass under both
  distributions is kept ("connect the dots", Doroshenko et al., 2022).
- A step's upper tail counts as an infinite loss, and its lower tail is rounded up.
- The FFT's wrap-around only adds mass to the window. What lies above the window is bounded
  by Chernoff's inequality and counts as infinite.
- Each cell gets an allowance for round-off. For a small δ, the distribution is first tilted
  towards the tail in question, so that the allowance stays far below δ.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedpriv.accounting.pairs import Composition, Pair, directions, log_sum_exp

_FEWEST_CELLS = 2**11
_MOST_CELLS = 2**18
_CELLS_PER_DEVIATION = 10
_FINEST_SPACING = 1e-9
_TAIL_SHARE = 1e-4  # of δ, given up to each truncation
_UNTILTED_DELTA = 1e-5
_TABLE_POINTS = 2048
_ROUND_OFF = 4 * float(np.finfo(float).eps)


@dataclass(frozen=True, eq=False)
class LossDistribution:
    """One direction's composed loss, kept as the hockey-stick divergence on a grid."""

    losses: np.ndarray
    grid_deltas: np.ndarray
    """δ at each grid point."""
    discounted: np.ndarray
    """For each grid point, the mass at or above it under the other distribution, times e^loss."""
    spacing: float
    coarse: bool
    """The grid was held at its size limit, so the bound may be well above the truth."""

    def deltas(self, epsilons: np.ndarray) -> np.ndarray:
        above = np.minimum(np.searchsorted(self.losses, epsilons), len(self.losses) - 1)
        gap = np.minimum(epsilons - self.losses[above], 0)
        return np.minimum(self.grid_deltas[above] - np.expm1(gap) * self.discounted[above], 1)

    def epsilon(self, delta: float) -> float:
        above = int((self.grid_deltas > delta).sum())
        if above == len(self.losses):
            return math.inf
        if above == 0:
            return float(self.losses[0])
        slack = (delta - self.grid_deltas[above]) / self.discounted[above]
        inside = self.losses[above] + math.log1p(-slack) if slack < 1 else -math.inf
        return float(max(inside, self.losses[above - 1]))


@dataclass(frozen=True, eq=False)
class _Discrete:
    """One step's loss on the multiples of a spacing, and how often the step is taken."""

    cells: np.ndarray
    log_masses: np.ndarray
    infinite: float
    count: int


def loss_distributions(
    steps: Composition, delta: float = _UNTILTED_DELTA
) -> list[LossDistribution]:
    """The composition in each direction. With the default `delta` it holds at every ε ≥ 0."""
    removal = _compose([(directions(step)[0], count) for step, count in steps], delta, 0.0)
    if all(step.replace for step, _ in steps):
        return [removal]
    # An addition's loss is the narrower one, and needs no finer grid than the removal's.
    additions = [(directions(step)[1], count) for step, count in steps]
    return [removal, _compose(additions, delta, removal.spacing)]


def _compose(pairs: Sequence[tuple[Pair, int]], delta: float, finest: float) -> LossDistribution:
    taken = sum(count for _, count in pairs)
    log_tail = math.log(delta * _TAIL_SHARE)
    tables = [_Table(pair, count, log_tail - math.log(taken)) for pair, count in pairs]
    mean = sum(table.count * table.mean for table in tables)
    deviation = math.sqrt(sum(table.count * table.variance for table in tables))
    extent = max(table.extent for table in tables)
    width = max(12 * deviation + extent, _FINEST_SPACING)
    # Splitting a loss adds spacing² / 6 to a step's variance and half of that to its mean.
    wanted = min(
        width / _FEWEST_CELLS,
        deviation / math.sqrt(taken) / _CELLS_PER_DEVIATION,
        math.sqrt(0.005 * max(mean + 4 * deviation, 0) / taken),
    )
    wanted = max(wanted, finest)
    spacing = max(wanted, width / _MOST_CELLS, _FINEST_SPACING)
    slopes = np.geomspace(1 / width, 40 / max(deviation, spacing), 16)
    for _ in range(8):
        parts = [table.discretise(spacing) for table in tables]
        tilt = _tilt(parts, math.log(delta / _UNTILTED_DELTA))
        first, last, beyond = _window(parts, tilt, slopes * spacing)
        if last - first <= 2 * _MOST_CELLS:
            break
        spacing *= (last - first) / _MOST_CELLS
    else:
        return LossDistribution(np.zeros(1), np.ones(1), np.zeros(1), spacing, coarse=True)
    cells, log_masses = _convolve(parts, tilt, first, last)
    infinite = beyond + sum(part.count * part.infinite for part in parts)
    losses = cells * spacing
    shifted = losses - losses[0]
    discounted = np.exp(np.logaddexp.accumulate((log_masses - shifted)[::-1])[::-1] + shifted)
    drops = -math.expm1(-spacing) * np.append(discounted[1:], 0)
    deltas = infinite + np.cumsum(drops[::-1])[::-1]
    return LossDistribution(losses, deltas, discounted, spacing, coarse=spacing > 3 * wanted)


class _Table:
    """A step's loss over all but the far tails of its outputs."""

    def __init__(self, pair: Pair, count: int, log_tail: float) -> None:
        self.pair, self.count = pair, count
        lowest = -pair.upper.mirrored().upper_quantile(-25)
        self.outputs = np.linspace(lowest, pair.upper.upper_quantile(log_tail), _TABLE_POINTS)
        self.losses = np.maximum.accumulate(pair.loss(self.outputs))
        self.extent = float(self.losses[-1] - self.losses[0])
        log_density = pair.upper.log_ratio(self.outputs[::2]) - self.outputs[::2] ** 2 / 2
        weights = np.exp(log_density - log_sum_exp(log_density))
        self.mean = float(weights @ self.losses[::2])
        self.variance = float(weights @ (self.losses[::2] - self.mean) ** 2)

    def discretise(self, spacing: float) -> _Discrete:
        first = math.floor(self.losses[0] / spacing)
        cells = np.arange(first, math.floor(self.losses[-1] / spacing) + 2)
        losses = cells * spacing
        edges = np.concatenate([[-np.inf], self._outputs_at(losses), [np.inf]])
        upper, lower = self.pair.upper.masses(edges), self.pair.lower.masses(edges)
        between = upper[1:-1]
        # A mass too small to be accurate counts as 0, which rounds its whole cell up.
        with np.errstate(divide="ignore"):
            log_lower = np.log(np.where(lower[1:-1] > 1e-300, lower[1:-1], 0))
        excess = between - np.exp(np.minimum(log_lower + losses[:-1], 1))
        raised = np.clip(excess / -math.expm1(-spacing), 0, between)
        masses = np.append(between - raised, 0) + np.append(0, raised)
        masses[1] += upper[0]
        kept = masses > 0
        return _Discrete(cells[kept], np.log(masses[kept]), float(upper[-1]), self.count)

    def _outputs_at(self, losses: np.ndarray) -> np.ndarray:
        """Interpolate the table, then once more at a target moved by the first attempt's miss."""
        miss = self.pair.loss(np.interp(losses, self.losses, self.outputs)) - losses
        outputs = np.interp(losses - miss, self.losses, self.outputs)
        outputs[0], outputs[-1] = self.outputs[0], self.outputs[-1]
        return np.maximum.accumulate(outputs)


def _cumulants(parts: Sequence[_Discrete], slopes: np.ndarray) -> np.ndarray:
    """log E[exp(slope × cell)] of the composition, for each slope."""
    return np.sum(
        [p.count * log_sum_exp(p.log_masses + slopes[:, None] * p.cells) for p in parts], axis=0
    )


def _tilt(parts: Sequence[_Discrete], log_tail: float) -> float:
    """The slope that centres the composition where Chernoff's bound is exp(log_tail)."""
    if log_tail >= 0:
        return 0.0
    low, high = 1e-9, 10.0
    for _ in range(14):
        slope = math.sqrt(low * high)
        here, ahead = _cumulants(parts, np.array([slope, 1.001 * slope]))
        bound = here - (ahead - here) / 0.001
        low, high = (slope, high) if bound > log_tail else (low, slope)
    return low


def _window(parts: Sequence[_Discrete], tilt: float, slopes: np.ndarray) -> tuple[int, int, float]:
    """The cells that hold nearly all of the tilted composition, and the true mass above them."""
    depth = -math.log(_UNTILTED_DELTA * _TAIL_SHARE)
    centre = _cumulants(parts, np.array([tilt]))[0]
    up, down = _cumulants(parts, tilt + slopes), _cumulants(parts, tilt - slopes[1::2])
    least = sum(part.count * int(part.cells[0]) for part in parts)
    most = sum(part.count * int(part.cells[-1]) for part in parts)
    first = max(least, math.floor(-((down - centre + depth) / slopes[1::2]).min()))
    last = math.ceil(((up - centre + depth) / slopes).min())
    if last >= most:
        return min(first, most), most, 0.0
    return min(first, last), last, math.exp(min((up - (tilt + slopes) * last).min(), 0))


def _convolve(
    parts: Sequence[_Discrete], tilt: float, first: int, last: int
) -> tuple[np.ndarray, np.ndarray]:
    """The window's cells from loss 0 upwards, and the logarithm of a bound on each one's mass."""
    size = min(
        factor << math.ceil(math.log2(max((last - first + 1) / factor, 2))) for factor in (2, 3, 5)
    )
    spectrum = np.ones(size // 2 + 1, dtype=complex)
    log_scale = 0.0
    for part in parts:
        tilted = part.log_masses + tilt * part.cells
        log_total = float(log_sum_exp(tilted))
        folded = np.bincount(part.cells % size, np.exp(tilted - log_total), minlength=size)
        spectrum *= _power(np.fft.rfft(folded), part.count)
        log_scale += part.count * log_total
    allowance = _ROUND_OFF * (sum(part.count for part in parts) + 1) * np.abs(spectrum).mean()
    masses = np.maximum(np.fft.irfft(spectrum, size), 0) + allowance
    cells = np.arange(max(first, 0), max(last, 0) + 1)
    log_masses = np.minimum(np.log(masses[cells % size]) + log_scale - tilt * cells, 0)
    return cells, log_masses


def _power(spectrum: np.ndarray, count: int) -> np.ndarray:
    """spectrum ** count, without the slow complex power wherever it would vanish."""
    alive = np.abs(spectrum) > math.exp(-80 / count)
    result = np.zeros_like(spectrum)
    result[alive] = spectrum[alive] ** count
    return result
