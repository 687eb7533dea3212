"""Compare two sites' columns by how each correlates with the columns that all sites have.

Case mix changes a column's distribution far more than its correlations. So these tell a renamed
or recoded column from a different one that happens to have the same shares.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata

from fedpriv.data.readers.source import folded
from fedpriv.experiments.starter.columns import Column, Table, all_keys

_MOST_ROWS = 10_000
_MOST_FEATURES = 200
_VALUES_OF_A_COLUMN = 6
_CASE_MIX = 0.03
"""How far one correlation differs between sites, beyond sampling error."""


@dataclass(frozen=True, eq=False)
class Correlations:
    values: np.ndarray
    rows: int

    def distance(self, other: "Correlations") -> float:
        """A chi-square, about the number of features where the two are alike."""
        return float(np.square(self.values - other.values).sum() / self._variance(other))

    def agree(self, other: "Correlations") -> bool:
        """Both have clear correlations, and the same ones."""
        product = float(self.values @ other.values)
        return self._cosine(other) > 0.75 and product / self._variance(other) > 10

    def disagree(self, other: "Correlations") -> bool:
        return self._cosine(other) < 0.5 and self.distance(other) > 1.5 * len(self.values) + 15

    def _variance(self, other: "Correlations") -> float:
        return 1 / max(self.rows, 1) + 1 / max(other.rows, 1) + _CASE_MIX**2

    def _cosine(self, other: "Correlations") -> float:
        norms = np.linalg.norm(self.values) * np.linalg.norm(other.values)
        return float(self.values @ other.values / norms) if norms else 0.0


class SharedColumns:
    """The columns that every site has, standardised within each site."""

    def __init__(self, tables: Sequence[Table]) -> None:
        self._rows = {
            table.site: np.random.default_rng(0).permutation(table.rows)[:_MOST_ROWS]
            for table in tables
        }
        keys: list[str] = []
        features: list[list[np.ndarray]] = []
        for key in all_keys(tables):
            if len(keys) < _MOST_FEATURES and all(key in table.columns for table in tables):
                found = _features([table.columns[key] for table in tables])
                keys += [key] * len(found)
                features += found
        self._keys = np.array(keys, dtype=object)
        self._features = {
            site: np.array([_standardised(each[at][rows]) for each in features]).reshape(
                len(features), len(rows)
            )
            for at, (site, rows) in enumerate(self._rows.items())
        }

    def correlations(self, by_site: dict[str, np.ndarray], apart_from: str) -> Correlations:
        """Of a variable that is given for each row of some sites, averaged over those sites."""
        total, rows = np.zeros(len(self._keys)), 0
        for site, values in by_site.items():
            sample = _standardised(values[self._rows[site]])
            total += self._features[site] @ sample
            rows += int(np.isfinite(values[self._rows[site]]).sum()) if sample.any() else 0
        return Correlations(total[self._keys != apart_from] / max(rows, 1), rows)


def _features(parts: Sequence[Column]) -> list[list[np.ndarray]]:
    numbers = [part.numbers for part in parts if part.numbers is not None]
    if len(numbers) == len(parts):
        return [numbers]
    if any(len(part.values) > _MOST_FEATURES for part in parts):
        return []
    common = set.intersection(*(set(map(folded, part.values)) for part in parts))
    shares = parts[0].shares
    values = sorted((v for v in shares if folded(v) in common), key=lambda v: -shares[v])
    # The second of two values would only repeat the first.
    most = min(_VALUES_OF_A_COLUMN, len(shares) - 1)
    return [[part.rows_of(v) for part in parts] for v in values[:most] if shares[v] > 0.02]


def _standardised(values: np.ndarray) -> np.ndarray:
    """By rank, so that units and outliers do not matter. A gap becomes 0."""
    is_known = np.isfinite(values)
    result = np.zeros(len(values))
    if is_known.any() and np.ptp(values[is_known]):
        ranks = rankdata(values[is_known])
        result[is_known] = (ranks - ranks.mean()) / ranks.std()
    return result
