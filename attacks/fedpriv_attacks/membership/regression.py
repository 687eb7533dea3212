"""Regress an update on the candidates' gradients: which of these texts is it made of?

Texts share words, so a fall in one's loss may be owed to another. Their gradients are far from
parallel, though, and a regression on all of them at once gives each only its own part.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from fedpriv.threat import Records, View, observed_updates
from fedpriv.threat.batches import record_gradients
from fedpriv_attacks.folding import Folding

_ROUNDS_A_WINDOW = 5  # each window costs a backward pass for every candidate
_MOST_WINDOWS = 4
_MOST_VALUES = 1 << 26  # of the gradients in one regression
_MOST_TEXTS = 2048
_RIDGE = 0.1
_DAMPING = 0.1  # added to each weight's mean square, in units of its tensor's
_TINY = 1e-30


def regression_scores(view: View, records: Records) -> np.ndarray | None:
    """The evidence summed over the run, or None if the observer saw no update of the victim."""
    evidence = [
        _Regression(view, start, change).coefficients(records)
        for start, change in _windows(view)
        if change.any()
    ]
    if not evidence:
        return None
    return np.sum([each / max(each.std(), _TINY) for each in evidence], axis=0)


def _windows(view: View) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each window's first weights and summed update. Later weights have fitted the members, whose
    gradients then point elsewhere."""
    rounds = max(view.setting.rounds, 1)
    count = min(math.ceil(rounds / _ROUNDS_A_WINDOW), _MOST_WINDOWS)
    for _, window in groupby(observed_updates(view), lambda e: (e.round - 1) * count // rounds):
        first = next(window)
        yield first.start, sum((each.change for each in window), first.change)  # noqa: B031


class _Regression:
    def __init__(self, view: View, weights: np.ndarray, change: np.ndarray) -> None:
        self._view, self._network = view, view.network.clone()
        self._recipe = view.setting.victim_recipe
        self._network.load(weights)
        self._rise = torch.from_numpy(change / -np.abs(change).max())
        self._folded = Folding(len(change), view.streams.numpy("folding"))

    def coefficients(self, records: Records) -> np.ndarray:
        """Where the gradients do not fit in memory together, they are regressed on in parts."""
        most = min(_MOST_VALUES // self._folded.width, _MOST_TEXTS)
        found = []
        for rows in np.array_split(np.arange(len(records)), math.ceil(len(records) / most)):
            texts = records.take(rows)
            if not self._view.setting.sees_each_upload:
                # Texts that nobody trained on stand in for what the other clients add to a sum.
                texts = Records.join(texts, self._view.auxiliary)
            found.append(self._solve(texts)[: len(rows)])
        return torch.cat(found).numpy()

    def _solve(self, records: Records) -> Tensor:
        """The products with the update are exact, since folding it would heap up its noise."""
        directions = torch.empty(len(records), self._folded.width)
        products: list[float] = []
        for steps in self._steps(records):
            folded = self._folded(steps)
            lengths = folded.norm(dim=1).clamp(min=_TINY)
            directions[len(products) : len(products) + len(steps)] = folded / lengths[:, None]
            products += (steps @ self._rise / lengths).tolist()
        gram = (directions @ directions.T).double() + _RIDGE * torch.eye(len(products))
        return torch.linalg.solve_ex(gram, torch.tensor(products, dtype=torch.float64)).result

    def _steps(self, records: Records) -> Iterable[Tensor]:
        """The gradients as the optimizer scales them. Under DP-SGD, Adam's scale is the noise's."""
        if self._recipe.training.optimizer == "sgd" or self._recipe.dp_sgd:
            return self._gradients(records)
        fits = self._folded.width == self._network.size
        kept = list(self._gradients(records)) if fits else []
        power = torch.zeros(self._network.size)
        for gradients in kept or self._gradients(records):
            power += gradients.square().sum(dim=0)
        for piece in self._network.split(power).values():
            piece += _DAMPING * piece.mean() + _TINY
        scale = power.rsqrt_()
        return (each.mul_(scale) for each in kept or self._gradients(records))

    def _gradients(self, records: Records) -> Iterator[Tensor]:
        for gradients in record_gradients(self._network, records, self._recipe.loss):
            if self._recipe.defence:
                gradients[:, self._recipe.defence.local_coordinates] = 0
            yield gradients
