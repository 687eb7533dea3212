"""Tell a record from a mixture of records, and group the readings that are of one record."""

from dataclasses import dataclass

import numpy as np

from fedpriv.threat import Setting
from fedpriv_attacks.gradient_leakage.mixture import off_grid, off_table
from fedpriv_attacks.tampering.features import Features

_NEARLY = 0.12
_UNKNOWN = 0.05  # the doubt of every reading where the data have no form to go by
_SKETCH = 16


class RecordForm:
    """What all records have in common: 8-bit levels for images, one-hot columns for tables."""

    def __init__(self, setting: Setting, features: Features) -> None:
        self._setting, direct = setting, features.are_records
        sample = features.sample.reshape(len(features.sample), -1)
        self._is_image = direct and setting.is_image
        self._has_levels = self._is_image and bool(np.median(off_grid(sample)) < _UNKNOWN)
        spans = [range(c.start, c.stop) for c in setting.columns if c.kind == "categorical"]
        self._flags = [index for span in spans for index in span] if direct else []

    def doubts(self, rows: np.ndarray) -> np.ndarray:
        """Near 0 for a record. A mixture has 0.25 or so, unless its records are much alike."""
        if self._is_image:
            inside = rows.clip(0, 1)
            outside = np.abs(rows - inside).max(axis=1, initial=0)
            return np.asarray(outside + (off_grid(inside) if self._has_levels else _UNKNOWN))
        return off_table(rows, self._setting) if self._flags else np.full(len(rows), _UNKNOWN)

    def may_be_records(self, rows: np.ndarray) -> np.ndarray:
        return self.doubts(rows) < _NEARLY

    def tidied(self, rows: np.ndarray) -> np.ndarray:
        """Without the errors of rounding, so that subtracting records does not add those up."""
        if self._has_levels:
            return np.asarray((255 * rows).round() / 255)
        rows = rows.copy()
        rows[:, self._flags] = rows[:, self._flags].round()
        return rows


@dataclass(frozen=True, eq=False)
class Readings:
    """Features that may be those of single records."""

    features: np.ndarray
    doubts: np.ndarray
    filters: np.ndarray
    """The filter set under which each was read."""

    @staticmethod
    def join(parts: list["Readings"]) -> "Readings":
        return Readings(
            np.concatenate([each.features for each in parts]),
            np.concatenate([each.doubts for each in parts]),
            np.concatenate([each.filters for each in parts]),
        )


def group_by_record(
    readings: Readings, features: Features, tolerance: float, stream: np.random.Generator
) -> list[np.ndarray]:
    """Indices of readings that agree, with the surest first in each group and among the groups.

    `tolerance` is a share of the distance between two records. Two readings that agree are seldom
    a mixture, since the records of one are not likely to meet again.
    """
    from scipy.spatial import KDTree

    sample = features.of(features.sample)[:, features.shared]
    sketch = stream.standard_normal((sample.shape[1], _SKETCH))
    radius = tolerance * np.sqrt(2 * (sample @ sketch).var(axis=0).sum())
    points = readings.features[:, features.shared] @ sketch
    near = KDTree(points).query_ball_point(points, radius)
    free, groups = np.ones(len(points), dtype=bool), []
    votes = np.array([len(each) for each in near])
    for index in np.lexsort((-votes, readings.doubts / np.minimum(votes, 3))):
        if free[index]:
            members = np.array([each for each in near[index] if free[each]])
            free[members] = False
            spread = np.abs(points[members] - np.median(points[members], axis=0)).sum(axis=1)
            groups.append(members[np.lexsort((spread, readings.doubts[members]))])
    return groups
