"""Subtract the known records from each bin, until bins that held several hold one."""

from dataclasses import dataclass

import numpy as np

from fedpriv_attacks.gradient_leakage.imprint.readings import RecordForm
from fedpriv_attacks.tampering.whitening import Whitening

_TOLERANCE = 2e-3  # of one record's weight
_ROUNDING = 1e-6  # of the weight of all the records in a round
_FEATURES_PER_RECORD = 8


@dataclass(frozen=True, eq=False)
class _Bins:
    """One round's bins. Bin i holds the records from `edges[i]` to the next edge."""

    direction: np.ndarray
    edges: np.ndarray
    sums: np.ndarray
    holds_all: bool
    tolerance: float
    known: np.ndarray
    """How many known records lay in each bin when it was last tried."""
    is_open: np.ndarray


class Peeling:
    """The records of one side, each with the weight that it has whenever it is in a sum.

    A bin holds one unknown record if what is left of its weight is one of `record_weights`.
    Bins of earlier rounds are kept, since each new record may leave one of them with a single one.
    """

    def __init__(self, record_weights: np.ndarray, form: RecordForm, sample: np.ndarray) -> None:
        ratios = record_weights[:, None] / record_weights
        is_multiple = ((np.abs(ratios - ratios.round()) < _TOLERANCE) & (ratios > 1.5)).any(axis=1)
        self._single, self._form = record_weights[~is_multiple], form
        self.mean_weight = float(np.abs(record_weights).mean())
        self._largest = float(np.abs(record_weights).max())
        self._mean = sample.mean(axis=0)
        self._whiten = Whitening(sample - self._mean, floor=0.3)
        self._rounds: list[_Bins] = []
        self.records = np.empty((0, sample.shape[1]))
        self._whitened, self._weights = self.records, np.empty(0)

    def add(
        self, direction: np.ndarray, edges: np.ndarray, sums: np.ndarray, *, holds_all: bool
    ) -> None:
        """`holds_all` says that every record of the clients is in one of these bins."""
        tolerance = _TOLERANCE * np.abs(self._single).min() + _ROUNDING * np.abs(sums[:, -1]).sum()
        is_open, untried = np.abs(sums[:, -1]) > tolerance, np.full(len(sums), -1)
        self._rounds.append(_Bins(direction, edges, sums, holds_all, tolerance, untried, is_open))
        before = -1
        while len(self.records) > before:
            before = len(self.records)
            for bins in reversed(self._rounds):
                self._peel(bins)
        self._rounds = [each for each in self._rounds if each.is_open.any()]

    def _peel(self, bins: _Bins) -> None:
        places = np.searchsorted(bins.edges, self.records @ bins.direction) - 1
        counts = np.bincount(places[places >= 0], minlength=len(bins.sums))
        found = []
        for index in np.flatnonzero(bins.is_open & (counts != bins.known)).tolist():
            bins.known[index] = counts[index]
            rest = self._without_known(bins, index, np.flatnonzero(places == index))
            if rest is None:
                continue
            if abs(rest[-1]) <= bins.tolerance:
                bins.is_open[index] = False
            elif (np.abs(rest[-1] - self._single) <= bins.tolerance).any():
                record = rest[None, :-1] / rest[-1]
                if self._form.may_be_records(record)[0]:
                    bins.is_open[index] = False
                    found.append(np.append(self._form.tidied(record)[0], rest[-1]))
        if found:
            self._remember(np.array(found))

    def _without_known(self, bins: _Bins, index: int, known: np.ndarray) -> np.ndarray | None:
        """None where it cannot be told which of them were in the round's batch."""
        total, weights = bins.sums[index], self._weights[known]
        if abs(total[-1]) > np.abs(weights).sum() + self._largest + bins.tolerance:
            return None
        if len(known) and not bins.holds_all:
            if _FEATURES_PER_RECORD * len(known) > len(self._mean):
                return None
            centred = self._whiten(total[:-1] - total[-1] * self._mean)
            shares = np.linalg.lstsq(self._whitened[known].T, centred)[0] / weights
            weights = weights * (shares > 0.5)
        return np.asarray(total - np.append(weights @ self.records[known], weights.sum()))

    def _remember(self, found: np.ndarray) -> None:
        """A record that lay on an edge, or that a client holds twice, can turn up again."""
        whitened = self._whiten(found[:, :-1] - self._mean)
        squares = np.square(whitened).sum(axis=1)
        distances = np.square(self._whitened).sum(axis=1) - 2 * whitened @ self._whitened.T
        new = distances.min(axis=1, initial=np.inf) + squares > 1e-8 * squares
        self.records = np.concatenate([self.records, found[new, :-1]])
        self._whitened = np.concatenate([self._whitened, whitened[new]])
        self._weights = np.concatenate([self._weights, found[new, -1]])
