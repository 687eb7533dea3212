"""How near guesses come to records, which are copies, and which guess stands for which record."""

import numpy as np

from fedpriv.data.dataset import Dataset

MOST_DB = 160.0
"""The PSNR given to an exact copy: results hold no infinity."""
RECOVERED_DB = 30.0
"""The PSNR from which an image counts as reproduced."""
ROW_RECOVERED_DB = 50.0
"""A table's row is mostly one-hot zeros, which reach 30 dB with the numbers far off."""
LEAD_DB = 6.0
"""A copy has at most half the error of the best baseline for its record."""
_CHUNK_VALUES = 1 << 21
_MOST_BASELINES = 4000
_MOST_TOLD_APART = 100  # values of one column, at ROW_RECOVERED_DB
_LUCK = 0.001


class CopyTest:
    """Says whether a guess copies a record, and does not merely resemble it.

    A copy has to beat the baselines, which are what can be had without the victim: the given
    rows, their mean and a blank.
    """

    def __init__(self, dataset: Dataset, baselines: np.ndarray) -> None:
        self._dataset = dataset
        self._x, self._rows = dataset.records.x, baselines[:_MOST_BASELINES]
        self.least = RECOVERED_DB if dataset.is_image else ROW_RECOVERED_DB
        spread = np.float32(1) if dataset.is_image else np.ptp(self._x, axis=0)
        self._peak = np.where(spread > 0, spread, 1)

    def psnr(self, rows: np.ndarray, guesses: np.ndarray) -> np.ndarray:
        """Rows × guesses, in dB, with each value measured against its own range."""
        theirs = self._scaled(guesses)
        squares, size = np.vecdot(theirs, theirs), theirs.shape[1]
        table = np.empty((len(rows), len(guesses)), dtype=np.float32)
        step = max(1, _CHUNK_VALUES // max(size, len(guesses)))
        for first in range(0, len(rows), step):
            ours = self._scaled(self._x[rows[first : first + step]])
            errors = (np.vecdot(ours, ours)[:, None] + squares - 2 * ours @ theirs.T) / size
            table[first : first + step] = -10 * np.log10(errors.clip(min=10 ** (-MOST_DB / 10)))
        return table

    def copies(self, rows: np.ndarray, table: np.ndarray) -> np.ndarray:
        """For a table of `psnr`, which guesses are copies of which rows."""
        bars = np.full(len(rows), self.least)
        near = np.flatnonzero(table.max(axis=1) >= self.least)
        if len(near):
            others = self._x[self._rows]
            plain = np.stack([others.mean(axis=0), np.zeros_like(others[0])])
            rivals = self.psnr(rows[near], np.concatenate([others, plain]))
            rivals[:, : len(others)][rows[near, None] == self._rows] = 0
            bars[near] = np.maximum(self.least, rivals.max(axis=1) + LEAD_DB)
        return table >= bars[:, None]

    def beyond_luck(self, pairs: int) -> bool:
        """Whether so many blind tries would hardly ever copy a record. They can in a table whose
        columns have few values."""
        if self._dataset.is_image:
            return True
        sample = self._x[:_MOST_BASELINES].reshape(-1, self._x[0].size)
        spans = [slice(each.start, each.stop) for each in self._dataset.columns]
        parts = [sample[:, span] for span in spans] or np.split(sample, sample.shape[1], axis=1)
        counts = [min(len(np.unique(part, axis=0)), _MOST_TOLD_APART) for part in parts]
        return bool(np.log(counts).sum() > np.log(pairs / _LUCK))

    def _scaled(self, records: np.ndarray) -> np.ndarray:
        return (records.astype(np.float64) / self._peak).reshape(len(records), -1)


def match(table: np.ndarray, copies: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows and guesses paired one to one, with as many copies as there can be, the best first."""
    from scipy.optimize import linear_sum_assignment

    worth = table + 1e6 * copies
    rows, guesses = linear_sum_assignment(worth, maximize=True)
    order = np.argsort(-worth[rows, guesses], kind="stable")
    return rows[order], guesses[order]
