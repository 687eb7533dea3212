"""Find the records that have given features, under convolutions that the server chose."""

import numpy as np
import torch
from torch import Tensor

from fedpriv.threat import Streams
from fedpriv_attacks.gradient_leakage.imprint.forward import Forward
from fedpriv_attacks.gradient_leakage.imprint.readings import Readings
from fedpriv_attacks.tampering.features import Features
from fedpriv_attacks.tampering.whitening import Whitening

_STEPS = 150
_RATE = 0.1
_RATE_BY_ERROR = 12.0  # steps shorten as a record comes to fit
_TOWARDS_BLANK = 0.05  # for images, most of whose pixels are 0
_RIDGE = 0.1
_SOLVED = 1e-4
_CHUNK = 64
_PROBES = 16
_FEWEST, _MOST = 8, 1000


class _FilterSet:
    def __init__(self, features: Features, sample: np.ndarray) -> None:
        self._smooth = features.smooth
        sample = sample[:, self._smooth]
        self.mean = sample.mean(axis=0)
        self.sample = sample - self.mean
        whitening = Whitening(self.sample, floor=3.0)
        self._directions = torch.tensor(whitening.directions).float()
        self._damping = torch.tensor(whitening.damping).float()
        self.spread = float(np.square(whitening(self.sample)).sum(axis=1).mean()) + 1e-30

    def misfits(self, found: Tensor, wanted: Tensor) -> Tensor:
        """For each record; 1 is as far off as the mean record."""
        errors = found[:, self._smooth] - wanted
        errors = errors - (errors @ self._directions.T * self._damping) @ self._directions
        return errors.square().sum(dim=1) / self.spread


def solve_records(
    readings: Readings, groups: list[np.ndarray], features: Features, most: int, *, is_image: bool
) -> np.ndarray:
    """A record for each group that was read under enough filter sets, the best fitted first."""
    needed = features.sets_needed
    by_set = [_one_for_each_set(readings, group, features) for group in groups]
    by_set.sort(key=lambda each: -min(len(each), needed))
    promising = sum(2 * len(each) > needed for each in by_set)
    by_set = by_set[: min(max(promising, _FEWEST), most, _MOST)]
    numbers = sorted(set().union(*by_set))
    forward = Forward(features, numbers)
    with torch.no_grad():
        sample = torch.tensor(features.sample)
        values = forward(sample, dict.fromkeys(numbers, torch.arange(len(sample))))
    sets = {number: _FilterSet(features, each.double().numpy()) for number, each in values.items()}
    records, misfits = [], []
    for first in range(0, len(by_set), _CHUNK):
        wanted = by_set[first : first + _CHUNK]
        start = np.stack([_estimate(each, sets, features.sample) for each in wanted])
        found, misfit = _descend(start, wanted, sets, forward, features.sample, is_image=is_image)
        records.append(found)
        misfits.append(misfit)
    solved = np.concatenate(records)[np.argsort(np.concatenate(misfits), kind="stable")]
    return _completed(solved, _seen_values(forward, numbers[0], features.sample), features.sample)


def _seen_values(forward: Forward, filters: int, sample: np.ndarray) -> np.ndarray:
    """A flat mask of those that reach a feature. Pooling may drop an image's last rows."""
    noise = (
        Streams.from_seed(0)
        .numpy()
        .uniform(sample.min(), sample.max(), (_PROBES, *sample.shape[1:]))
    )
    with torch.enable_grad():
        x = torch.tensor(noise).float().requires_grad_()
        values = forward(x, {filters: torch.arange(len(x))})[filters]
        return torch.autograd.grad(values.sum(), x)[0].flatten(1).any(dim=0).numpy()


def _completed(records: np.ndarray, seen: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """With the values that the model never sees predicted from the others."""
    flat, known = records.reshape(len(records), -1).copy(), sample.reshape(len(sample), -1)
    mean = known[:, seen].mean(axis=0)
    flat[:, ~seen] = _regress(known[:, seen] - mean, flat[:, seen] - mean, known[:, ~seen])
    return flat.reshape(records.shape)


def _regress(known: np.ndarray, given: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """Ridge regression of the outcomes on the centred rows of `known`, at each row of `given`."""
    gram = known @ known.T
    gram[np.diag_indices_from(gram)] += _RIDGE * gram.diagonal().mean() + 1e-30
    mean = outcomes.mean(axis=0)
    return np.asarray(
        mean + np.tensordot(np.linalg.solve(gram, known @ given.T).T, outcomes - mean, 1)
    )


def _one_for_each_set(
    readings: Readings, group: np.ndarray, features: Features
) -> dict[int, np.ndarray]:
    chosen: dict[int, np.ndarray] = {}
    for index in group:
        if len(chosen) <= features.sets_needed:
            chosen.setdefault(
                int(readings.filters[index]), readings.features[index, features.smooth]
            )
    return chosen


def _estimate(
    wanted: dict[int, np.ndarray], sets: dict[int, _FilterSet], sample: np.ndarray
) -> np.ndarray:
    """By ridge regression on the sample. From a worse start, pooling traps the descent."""
    known = np.hstack([sets[number].sample for number in wanted])
    given = np.concatenate([values - sets[number].mean for number, values in wanted.items()])
    return np.asarray(_regress(known, given[None], sample)[0])


def _descend(
    start: np.ndarray,
    wanted: list[dict[int, np.ndarray]],
    sets: dict[int, _FilterSet],
    forward: Forward,
    sample: np.ndarray,
    *,
    is_image: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Steps of a set length, with momentum. A record drops out once it fits."""
    targets = {}
    for number in sets:
        if rows := [row for row, each in enumerate(wanted) if number in each]:
            read = np.stack([wanted[row][number] for row in rows])
            targets[number] = torch.tensor(rows), torch.tensor(read).float()
    low, high = (0.0, 1.0) if is_image else (-np.inf, np.inf)
    rate = _RATE * (1.0 if is_image else 3 * float(sample.std()))
    pull = _TOWARDS_BLANK if is_image and (sample == 0).mean() > 0.5 else 0.0
    x = torch.tensor(start).float().clamp(low, high)
    mean, square = torch.zeros_like(x), torch.zeros(len(x), *[1] * (x.ndim - 1))
    misfits, active = torch.zeros(len(x)), torch.ones(len(x), dtype=torch.bool)
    for step in range(_STEPS):
        with torch.enable_grad():
            x.requires_grad_()
            total = torch.zeros(len(x))
            places = active.cumsum(0) - 1
            live = {n: held[active[held]] for n, (held, _) in targets.items() if active[held].any()}
            found = forward(x[active], {number: places[held] for number, held in live.items()})
            for number, values in found.items():
                held, given = targets[number]
                errors = sets[number].misfits(values, given[active[held]])
                total = total.index_add(0, live[number], errors)
            (gradient,) = torch.autograd.grad(total.sum(), x)
        misfits[active] = total.detach()[active]
        active &= misfits > _SOLVED
        mean.lerp_(gradient, 0.1)
        square.lerp_(gradient.square().flatten(1).mean(dim=1).view_as(square), 0.1)
        decay = min(1.0, 2 * (1 - step / _STEPS)) ** 2
        length = (rate * active * (_RATE_BY_ERROR * misfits.sqrt()).clamp(max=decay)).view_as(
            square
        )
        x = (x.detach() - length * (mean / (square.sqrt() + 1e-30) + pull)).clamp(low, high)
        if not active.any():
            break
    return x.numpy(), misfits.numpy()
