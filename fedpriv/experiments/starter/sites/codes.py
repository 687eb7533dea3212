"""Find the values that sites spell or code differently."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
from scipy.optimize import linear_sum_assignment

from fedpriv.data.readers.source import folded
from fedpriv.experiments.starter.columns import Column, Table
from fedpriv.experiments.starter.names import truth_values, value_likeness
from fedpriv.experiments.starter.proposals import Standing, quoted
from fedpriv.experiments.starter.sites.correlations import Correlations, SharedColumns

MOST_CODES = 20
_MOST_VALUES = 100
_MOST_SITES_COMPARED = 8
_SURPRISE = 5
"""A value is lacking at a site only if so many of its rows were expected there."""
_CASE_MIX = 0.35
"""How far the log odds of a value's share differ between sites, beyond sampling error."""
_CLEAR_MARGIN = 6
"""The chi-square by which a matching must beat the best one without a given pair."""
_REASONS = {
    "spelling": "Only punctuation differs.",
    "synonym": "The two mean the same.",
    "similar": "One is short for the other, and neither site has both.",
}


@dataclass(frozen=True)
class Recode:
    old: str
    new: str | None
    """None is a gap."""
    evidence: str
    standing: Standing


def find_recodes(
    tables: Sequence[Table], key: str, shared: SharedColumns
) -> Iterator[tuple[Table, list[Recode]]]:
    """For each site, how its values translate into those that most sites use."""
    having = [t for t in tables if key in t.columns and t.columns[key].values]
    if any(len(t.columns[key].values) > _MOST_VALUES or t.columns[key].is_date for t in having):
        return
    words = {table.site: set(map(folded, table.columns[key].values)) for table in having}

    def agreement(table: Table) -> tuple[float, bool, int]:
        own = words[table.site]
        overlap = sum(len(own & other) / len(own | other) for other in words.values())
        return round(overlap, 1), table.columns[key].numbers is None, table.rows

    settled: dict[str, Column] = {}
    for table in sorted(having, key=agreement, reverse=True):
        column = table.columns[key]
        if settled:
            recodes = _Comparison(
                key, table.site, column, settled, shared, list(words.values())
            ).recodes()
            if recodes:
                yield table, recodes
            column = column.mapped({r.old: r.new for r in recodes if r.standing != "question"})
        settled[table.site] = column


@dataclass(frozen=True)
class _Comparison:
    """One site's column against that of the sites whose values are settled."""

    key: str
    site: str
    column: Column
    settled: dict[str, Column]
    shared: SharedColumns
    vocabularies: Sequence[set[str]]
    """Each site's values, as its file has them."""

    @cached_property
    def usual(self) -> Column:
        return Column.joined(list(self.settled.values()))

    def recodes(self) -> list[Recode]:
        column, usual = self.column, self.usual
        known = set(map(folded, column.values)) & set(map(folded, usual.values))
        own, lacking = ([v for v in c.values if folded(v) not in known] for c in (column, usual))
        if column.numbers is not None and usual.numbers is not None:
            return self._renumbered() if own else self._reversed()
        mine, theirs = truth_values(column.values), truth_values(usual.values)
        if own and mine and theirs:
            words = {meaning: word for word, meaning in theirs.items()}
            return [
                Recode(old, words[mine[old]], f"Both mean {'yes' if mine[old] else 'no'}.", "seen")
                for old in own
            ]
        found = []
        for likeness, reason in _REASONS.items():
            pairs = [(a, b) for a in own for b in lacking if value_likeness(a, b) == likeness]
            for old, new in pairs:
                if sum(old == a or new == b for a, b in pairs) > 1:
                    continue
                standing: Standing = "seen"
                if likeness == "similar":
                    if not self._are_lacking(old, new) and len(pairs) < len(column.values):
                        continue
                    is_likely = self._share_cost(old, new) < 9 or len(pairs) == len(column.values)
                    standing = "guess" if is_likely else "question"
                found.append(Recode(old, new, f"{reason} {self._shares(old, new)}", standing))
                own.remove(old)
                lacking.remove(new)
        return found + self._leftovers(own, lacking)

    def _leftovers(self, own: list[str], lacking: list[str]) -> list[Recode]:
        """Values that only this site has, against those that only it lacks."""
        column, usual = self.column, self.usual
        is_disjoint = len(own) == len(column.values)
        is_coded = is_disjoint and (column.numbers is None) != (usual.numbers is None)
        if len(column.values) < 2 or (is_coded and len(own) > len(lacking) + 1):
            return []
        if not is_coded:
            own = [v for v in own if column.shares[v] * usual.filled >= _SURPRISE]
            lacking = [v for v in lacking if usual.shares[v] * column.filled >= _SURPRISE]
        if not (own and lacking) or max(len(own), len(lacking)) > MOST_CODES:
            return []
        pairs = self._matching(own, lacking)
        is_complete = len(own) == len(lacking) and all(
            self._share_cost(old, new) < 4 for old, new, _ in pairs
        )
        found = []
        for old, new, is_clear in pairs:
            mine, theirs = self._correlations(old, new)
            agrees, cost = mine.agree(theirs), self._share_cost(old, new)
            if mine.disagree(theirs) or value_likeness(old, new) == "contrary":
                continue
            if is_coded:
                is_likely = is_clear and (agrees or cost < 4)
            elif cost < 4 or (agrees and cost < 9):
                # Where each of several sites has values of its own, they are wards or doctors.
                is_common = len(self.vocabularies) == 2 or self._sites_with(new) > 1
                is_backed = (agrees and is_common) or self._are_equal(old, new)
                is_likely = is_clear and is_complete and is_backed
            else:
                continue
            found.append(self._by_shares(old, new, agrees, "guess" if is_likely else "question"))
        return found

    def _renumbered(self) -> list[Recode]:
        """Codes that start from 1 where the others start from 0, or the reverse."""
        own, usual = list(self.column.values), list(self.usual.values)
        runs = [[str(start + at) for at in range(len(own))] for start in (0, 1)]
        if not 2 <= len(own) <= MOST_CODES or sorted((own, usual)) != runs:
            return []
        if len(own) == 2:
            pairs = self._matching(own, usual)
        else:
            pairs = [(old, new, True) for old, new in zip(own, usual, strict=True)]
            shifted = sum(self._share_cost(old, new) for old, new, _ in pairs)
            if shifted > 3 * len(own):
                return []
        is_clear = all(clear for _, _, clear in pairs)
        agrees = any(Correlations.agree(*self._correlations(old, new)) for old, new, _ in pairs)
        standing: Standing = "guess" if is_clear else "question"
        return [self._by_shares(old, new, agrees, standing) for old, new, _ in pairs if old != new]

    def _reversed(self) -> list[Recode]:
        """Two codes that may have opposite meanings here. That is only ever a question."""
        if not len(self.column.values) == len(self.usual.values) == 2:
            return []
        first, second = self.column.values
        if not Correlations.agree(*self._correlations(first, second)):
            return []
        return [
            Recode(
                old,
                new,
                f"{quoted(old)} goes with the other columns here as {quoted(new)} does elsewhere, "
                "so the codes may be reversed.",
                "question",
            )
            for old, new in ((first, second), (second, first))
        ]

    def _matching(self, own: Sequence[str], usual: Sequence[str]) -> list[tuple[str, str, bool]]:
        """The pairs that fit best, each with whether no other choice comes near."""
        mine = [self._own_correlations(value) for value in own]
        theirs = [self._usual_correlations(value) for value in usual]
        shares = np.array([[self._share_cost(old, new) for new in usual] for old in own])
        # Halved, since the shared columns are correlated with each other.
        costs = shares + np.array([[a.distance(b) / 2 for b in theirs] for a in mine])
        rows, places = linear_sum_assignment(costs)
        pairs = []
        for row, place in zip(rows, places, strict=True):
            # Correlations that are only noise would favour one choice by chance.
            is_backed = (
                mine[row].agree(theirs[place]) or _margin(shares, row, place) > _CLEAR_MARGIN
            )
            is_clear = is_backed and _margin(costs, row, place) > _CLEAR_MARGIN
            pairs.append((own[row], usual[place], is_clear))
        return pairs

    def _by_shares(self, old: str, new: str, agrees: bool, standing: Standing) -> Recode:
        also = " They go with the other columns in one way." * agrees
        return Recode(
            old, new, f"Matched by their shares: {self._shares(old, new).lower()}{also}", standing
        )

    def _shares(self, old: str, new: str) -> str:
        own, usual = self.column.shares[old], self.usual.shares[new]
        return f"{own:.1%} of the rows here, and {usual:.1%} elsewhere."

    def _log_odds(self, old: str, new: str) -> tuple[float, float]:
        """The difference of the two shares' log odds, and its sampling variance."""
        odds, variance = [], 0.0
        for column, value in ((self.column, old), (self.usual, new)):
            count = column.shares[value] * column.filled + 0.5
            rest = column.filled + 1 - count
            odds.append(math.log(count / rest))
            variance += 1 / count + 1 / rest
        return odds[0] - odds[1], variance

    def _share_cost(self, old: str, new: str) -> float:
        difference, variance = self._log_odds(old, new)
        return difference**2 / (variance + _CASE_MIX**2)

    def _are_equal(self, old: str, new: str) -> bool:
        """Several sites agree on the other value, and the shares differ by sampling error alone."""
        difference, variance = self._log_odds(old, new)
        return self._sites_with(new) > 1 and difference**2 < 6 * variance + 0.01

    def _are_lacking(self, old: str, new: str) -> bool:
        """Whether each is too common at its own sites to be absent from the others by chance."""
        own, usual = self.column, self.usual
        return min(own.shares[old] * usual.filled, usual.shares[new] * own.filled) >= _SURPRISE

    def _sites_with(self, value: str) -> int:
        return sum(folded(value) in each for each in self.vocabularies)

    def _correlations(self, old: str, new: str) -> tuple[Correlations, Correlations]:
        return self._own_correlations(old), self._usual_correlations(new)

    def _own_correlations(self, value: str) -> Correlations:
        return self.shared.correlations({self.site: self.column.rows_of(value)}, self.key)

    def _usual_correlations(self, value: str) -> Correlations:
        sites = islice(self.settled.items(), _MOST_SITES_COMPARED)
        by_site = {site: column.rows_of(value) for site, column in sites}
        return self.shared.correlations(by_site, self.key)


def _margin(costs: np.ndarray, row: int, place: int) -> float:
    """By how much the best matching grows worse if it may not have this pair."""
    without = costs.copy()
    without[row, place] = 1e9
    return float(
        without[linear_sum_assignment(without)].sum() - costs[linear_sum_assignment(costs)].sum()
    )
