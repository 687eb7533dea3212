"""Find the records that have given features, under convolutions that the server chose."""

import numpy as np
import torch
from torch import Tensor

from fedpriv_attacks.dense_layers import inputs_and_logits
from fedpriv_attacks.gradient_leakage.imprint.readings import Readings
from fedpriv_attacks.tampering.features import Features
from fedpriv_attacks.tampering.whitening import Whitening

_STEPS = 150
_RATE = 0.1
_RATE_BY_ERROR = 12.0  # steps shorten as a record comes to fit
_TOWARDS_BLANK = 0.05  # for images, most of whose pixels are 0
_RIDGE = 0.1
_SOLVED = 3e-5
_CHUNK = 64
_FEWEST, _MOST = 8, 500


class _FilterSet:
    def __init__(self, features: Features, filters: int) -> None:
        self._network, self._layer = features.network(filters), features.head.first
        sample = features.of(features.sample, filters)
        self.mean = sample.mean(axis=0)
        self.sample = sample - self.mean
        whitening = Whitening(self.sample, floor=3.0)
        self._directions = torch.tensor(whitening.directions).float()
        self._damping = torch.tensor(whitening.damping).float()
        self.spread = float(np.square(whitening(self.sample)).sum(axis=1).mean()) + 1e-30

    def misfits(self, x: Tensor, wanted: Tensor) -> Tensor:
        """For each record; 1 is as far off as the mean record."""
        errors = inputs_and_logits(self._network, self._layer, x)[0].cpu() - wanted
        errors = errors - (errors @ self._directions.T * self._damping) @ self._directions
        return errors.square().sum(dim=1) / self.spread


def solve_records(
    readings: Readings, groups: list[np.ndarray], features: Features, most: int, *, is_image: bool
) -> np.ndarray:
    """A record for each group that was read under enough filter sets, the best fitted first."""
    needed = features.sets_needed
    by_set = [_one_for_each_set(readings, group, needed + 1) for group in groups]
    by_set.sort(key=lambda each: -min(len(each), needed))
    promising = sum(2 * len(each) > needed for each in by_set)
    by_set = by_set[: min(max(promising, _FEWEST), most, _MOST)]
    sets = {number: _FilterSet(features, number) for number in set().union(*by_set)}
    records, misfits = [], []
    for first in range(0, len(by_set), _CHUNK):
        wanted = by_set[first : first + _CHUNK]
        start = np.stack([_estimate(each, sets, features.sample) for each in wanted])
        found, misfit = _descend(start, wanted, sets, features.sample, is_image=is_image)
        records.append(found)
        misfits.append(misfit)
    return np.concatenate(records)[np.argsort(np.concatenate(misfits), kind="stable")]


def _one_for_each_set(readings: Readings, group: np.ndarray, most: int) -> dict[int, np.ndarray]:
    chosen: dict[int, np.ndarray] = {}
    for index in group:
        if len(chosen) < most:
            chosen.setdefault(int(readings.filters[index]), readings.features[index])
    return chosen


def _estimate(
    wanted: dict[int, np.ndarray], sets: dict[int, _FilterSet], sample: np.ndarray
) -> np.ndarray:
    """By ridge regression on the sample. From a worse start, pooling traps the descent."""
    known = np.hstack([sets[number].sample for number in wanted])
    given = np.concatenate([values - sets[number].mean for number, values in wanted.items()])
    gram = known @ known.T
    gram[np.diag_indices_from(gram)] += _RIDGE * gram.diagonal().mean() + 1e-30
    mean = sample.mean(axis=0)
    return np.asarray(mean + np.tensordot(np.linalg.solve(gram, known @ given), sample - mean, 1))


def _descend(
    start: np.ndarray,
    wanted: list[dict[int, np.ndarray]],
    sets: dict[int, _FilterSet],
    sample: np.ndarray,
    *,
    is_image: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Steps of a set length, with momentum. A record drops out once it fits."""
    targets = {}
    for number in sets:
        if rows := [row for row, each in enumerate(wanted) if number in each]:
            values = np.stack([wanted[row][number] for row in rows])
            targets[number] = torch.tensor(rows), torch.tensor(values).float()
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
            for number, (held, given) in targets.items():
                if (kept := active[held]).any():
                    errors = sets[number].misfits(x[held[kept]], given[kept])
                    total = total.index_add(0, held[kept], errors)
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
