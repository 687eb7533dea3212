"""A metric on bootstrap resamples of the test set, which draw whole persons."""

import hashlib
import math
import warnings
from functools import cached_property

import numpy as np

from fedpriv.streams import Streams
from fedpriv.tasks.base import Metric
from fedpriv.utility.intervals import Estimate

LEAST_RECORDS = 10
LEAST_UNITS = 5
_MOST_RESAMPLES, _LEAST_RESAMPLES = 1000, 200
_DRAWS = 2_000_000
"""A large test set gets fewer resamples, and they are scored so many records at a time."""
_MOST_WITHOUT_VALUE = 0.03


class NotMeasurableError(Exception):
    """Says, as a phrase, why some test records give no value and interval."""


class Resamples:
    """They depend on the test set alone, so that every model of every run meets the same ones."""

    def __init__(
        self, metric: Metric, targets: np.ndarray, persons: np.ndarray | None = None
    ) -> None:
        self._metric, self._targets = metric, targets
        self._noun = "records" if persons is None else "persons"
        self._unit = (
            np.arange(len(targets))
            if persons is None
            else np.unique(persons, return_inverse=True)[1]
        )

    @cached_property
    def _counts(self) -> np.ndarray:
        """How often each resample draws each unit."""
        units = int(self._unit.max()) + 1
        count = min(max(_DRAWS // len(self._unit), _LEAST_RESAMPLES), _MOST_RESAMPLES)
        stream = Streams.from_seed(0).numpy("test resamples")
        counts = np.empty((count, units), dtype=np.uint8)
        step = max(_DRAWS // 20 // units, 1)
        for block in np.split(counts, range(step, count, step)):
            drawn = stream.integers(units, size=block.shape)
            drawn += units * np.arange(len(block))[:, None]
            block[:] = np.bincount(drawn.ravel(), minlength=block.size).reshape(block.shape)
        return counts

    def digest(self, records: str) -> str:
        """Equal only for equal resamples. `records` is a digest of the test records themselves."""
        digest = hashlib.sha256(records.encode())
        for array in (self._unit.astype("<i8"), self._counts[0], self._counts[-1]):
            digest.update(array.tobytes())
        return digest.hexdigest()

    def value(self, outputs: np.ndarray, rows: np.ndarray) -> float:
        """The metric on these test rows, or NaN. `outputs` are those of all test rows."""
        return self._computed(outputs[rows], self._targets[rows])

    def estimate(self, outputs: np.ndarray, rows: np.ndarray) -> Estimate:
        """The same with its replicates, or NotMeasurableError."""
        if len(rows) < LEAST_RECORDS:
            raise NotMeasurableError(f"fewer than {LEAST_RECORDS} test records")
        outputs, targets, unit = outputs[rows], self._targets[rows], self._unit[rows]
        if (distinct := len(np.unique(unit))) < LEAST_UNITS:
            raise NotMeasurableError(f"fewer than {LEAST_UNITS} {self._noun}")
        if not math.isfinite(value := self._computed(outputs, targets)):
            raise NotMeasurableError("the outcome does not vary enough")
        scarce = self._metric.scarce
        units = len(np.unique(unit if scarce is None else unit[scarce(targets)]))
        if units < LEAST_UNITS:
            raise NotMeasurableError(
                f"fewer than {LEAST_UNITS} {self._noun} with the rarer outcome"
            )
        step = max(_DRAWS // len(rows), 1)
        blocks = (self._counts[at : at + step] for at in range(0, len(self._counts), step))
        replicates = np.concatenate(
            [self._replicates(outputs, targets, block.take(unit, axis=1)) for block in blocks]
        )
        replicates[~np.isfinite(replicates)] = math.nan
        if np.isnan(replicates).mean() > _MOST_WITHOUT_VALUE:
            raise NotMeasurableError(f"an outcome rests on too few {self._noun}")
        width = self._metric.highest - self._metric.lowest
        return Estimate(value, replicates, units, width / distinct if math.isfinite(width) else 0.0)

    def _replicates(
        self, outputs: np.ndarray, targets: np.ndarray, counts: np.ndarray
    ) -> np.ndarray:
        if self._metric.weighted:
            with np.errstate(all="ignore"):
                return np.asarray(self._metric.weighted(outputs, targets, counts), dtype=np.float64)
        every = np.arange(len(targets))
        drawn = (every.repeat(row) for row in counts)
        return np.array([self._computed(outputs[rows], targets[rows]) for rows in drawn])

    def _computed(self, outputs: np.ndarray, targets: np.ndarray) -> float:
        """The user's own metric may warn or raise on records that all have one outcome."""
        if not len(targets):
            return math.nan
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            try:
                return float(self._metric.compute(outputs, targets))
            except (ValueError, ArithmeticError, IndexError):
                return math.nan
