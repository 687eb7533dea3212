"""Find the columns that sites call by different names."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Literal

import numpy as np
from scipy.stats import ks_2samp

from fedpriv.data.readers.source import folded
from fedpriv.experiments.starter.columns import (
    Column,
    Table,
    all_keys,
    holders,
    pooled,
    usual_name,
)
from fedpriv.experiments.starter.names import (
    column_likeness,
    names_a_person,
    truth_values,
    value_likeness,
)
from fedpriv.experiments.starter.proposals import Standing, listed, quoted
from fedpriv.experiments.starter.sites.correlations import SharedColumns
from fedpriv.experiments.starter.sites.units import find_conversion

_MOST_CODES = 20
_MOST_UNMATCHED = 120
_CLOSE = 0.15
"""The largest distance between two distributions that case mix usually explains."""
_CLEARLY_CLOSER = 0.05


@dataclass(frozen=True)
class Rename:
    site: str
    old: str
    new: str
    evidence: str
    standing: Standing


@dataclass(frozen=True)
class _Match:
    keys: tuple[str, str]
    rank: int
    """The kind of evidence. Lower is stronger."""
    distance: float
    evidence: str
    standing: Standing


def find_renames(tables: Sequence[Table], wanted: set[str]) -> tuple[list[Table], list[Rename]]:
    """The tables with the renames applied. A key in `wanted` keeps its name."""
    tables = list(tables)
    renames: dict[tuple[str, str], Rename] = {}
    # Names first: the columns that they join are evidence for those that only values can match.
    for by_values in (False, True):
        shared = SharedColumns(tables)
        matches = list(_matches(tables, shared, by_values))
        merged: dict[str, str] = {}
        for match in sorted(matches, key=lambda each: (each.rank, each.distance)):
            keys = [_latest(key, merged) for key in match.keys]
            if any(set(keys) <= table.columns.keys() for table in tables) or keys[0] == keys[1]:
                continue
            old, new = sorted(keys, key=lambda key: _claim(tables, key, wanted))
            if old in wanted:
                continue
            standing, evidence = match.standing, match.evidence
            if _has_a_rival(match, matches, tables):
                standing, evidence = "question", f"{evidence} Another column fits as well."
            if standing == "question":
                evidence += " If they are one, also take them off `drop` and `absent`."
            name = usual_name(tables, new)
            for table in holders(tables, old):
                place = (table.site, table.columns[old].name)
                earlier = renames.get(place)
                if earlier and standing == "question":
                    continue
                is_doubted = earlier and earlier.standing == "guess"
                renames[place] = Rename(*place, name, evidence, "guess" if is_doubted else standing)
            if standing != "question":
                tables = [table.renamed(old, new) for table in tables]
                merged[old] = new
    return tables, list(renames.values())


def _latest(key: str, merged: dict[str, str]) -> str:
    return _latest(merged[key], merged) if key in merged else key


def _claim(tables: Sequence[Table], key: str, wanted: set[str]) -> tuple[bool, bool, int, int]:
    """How much reason there is to keep this name."""
    having = holders(tables, key)
    is_real = not key.removeprefix("column ").isdigit()
    return key in wanted, is_real, len(having), sum(table.rows for table in having)


def _has_a_rival(match: _Match, matches: Sequence[_Match], tables: Sequence[Table]) -> bool:
    """Whether a column could as well be another one of the same file."""
    for other in matches:
        either = set(match.keys) ^ set(other.keys)
        if (
            len(either) == 2
            and other.rank == match.rank
            and other.distance < match.distance + _CLEARLY_CLOSER
            and any(either <= table.columns.keys() for table in tables)
        ):
            return True
    return False


def _matches(tables: Sequence[Table], shared: SharedColumns, by_values: bool) -> Iterator[_Match]:
    partial = [key for key in all_keys(tables) if len(holders(tables, key)) < len(tables)]
    columns = {key: pooled(holders(tables, key), key) for key in partial[:_MOST_UNMATCHED]}
    for keys in combinations(columns, 2):
        if any(set(keys) <= table.columns.keys() for table in tables):
            continue
        one, other = (columns[key] for key in keys)
        if not (one.values and other.values):
            continue
        pair = _Pair(keys, one, other, tables, shared)
        if match := pair.by_values() if by_values else pair.by_name():
            yield match


@dataclass(frozen=True)
class _Pair:
    keys: tuple[str, str]
    one: Column
    other: Column
    tables: Sequence[Table]
    shared: SharedColumns

    def by_name(self) -> _Match | None:
        likeness = column_likeness(self.one.name, self.other.name)
        if likeness in ("unrelated", "contrary"):
            return None
        names = f"{quoted(self.one.name)} and {quoted(self.other.name)}"
        if names_a_person(self.one.name) and names_a_person(self.other.name):
            if not set(self.one.values).isdisjoint(self.other.values):
                return _Match(self.keys, 1, 0, f"{names} both name a person.", "seen")
            evidence = (
                f"{names} both name a person, but have no value in common. A person who is at "
                "several sites needs one identifier, or their ε is understated."
            )
            return _Match(self.keys, 1, 0, evidence, "guess")
        distance = _distance(self.one, self.other)
        fits = distance < 0.5 or self._could_be_recoded() or self._could_be_converted()
        if likeness == "similar":
            if not fits or self._relation() == "disagree":
                return None
            is_backed = (
                distance < 2 * _CLOSE or self._relation() == "agree" or self._place() == "between"
            )
            standing: Standing = "guess" if is_backed or self._could_be_converted() else "question"
            evidence = f"{names} are similar names, and their values fit each other."
            return _Match(self.keys, 2, distance, evidence, standing)
        rank = int(likeness == "synonym")
        said = f"{names} are {'synonyms' if rank else 'one name, spelled in two ways'}"
        if fits or self._are_identifiers():
            is_doubted = rank and distance < 1 and self._relation() == "disagree"
            return _Match(self.keys, rank, distance, f"{said}.", "guess" if is_doubted else "seen")
        is_one_kind = (self.one.numbers is None) == (self.other.numbers is None)
        standing = "guess" if is_one_kind and not rank else "question"
        return _Match(self.keys, rank, distance, f"{said}, but their values differ.", standing)

    def by_values(self) -> _Match | None:
        one, other = self.one, self.other
        if column_likeness(one.name, other.name) == "contrary" or len(one.values) < 2:
            return None
        distance = _distance(one, other)
        is_converted = distance > 0.5 and self._could_be_converted()
        if distance > 0.5 and not is_converted:
            return None
        names = f"{quoted(one.name)} and {quoted(other.name)}"
        relation = self._relation()
        if relation == "disagree":
            return None
        if self._have_their_own_words():
            evidence = f"Only {names} have values such as {listed(_commonest(one))}."
            return _Match(self.keys, 3, distance, evidence, "guess")
        is_close = distance < _CLOSE + 1 / np.sqrt(min(one.filled, other.filled))
        place = self._place()
        if relation == "agree" and (is_close or place != "apart"):
            evidence = f"{names} have like values, which go with the other columns in one way."
            return _Match(self.keys, 4, distance, evidence, "guess")
        if is_close and place == "between":
            evidence = f"{names} have like values, and the same neighbours in their files."
            return _Match(self.keys, 4, distance + _CLOSE, evidence, "guess")
        if is_close or relation == "agree" or place != "apart":
            evidence = f"{names} have values that could be one column's, but little else shows it."
            return _Match(self.keys, 5, distance, evidence, "question")
        return None

    def _could_be_recoded(self) -> bool:
        few, many = sorted((len(self.one.values), len(self.other.values)))
        are_numbers = self.one.numbers is not None and self.other.numbers is not None
        return many <= (2 if are_numbers else min(_MOST_CODES, 2 * few))

    def _could_be_converted(self) -> bool:
        conversion = find_conversion(self.one, self.other)
        return conversion is not None and conversion.standing != "question"

    def _place(self) -> Literal["between", "last", "apart"]:
        """Whether they stand between the same two columns. Any extra column may stand last."""
        orders = [list(holders(self.tables, key)[0].columns) for key in self.keys]
        places = []
        for key, order, other in zip(self.keys, orders, reversed(orders), strict=True):
            kept = ["", *(each for each in order if each == key or each in other)]
            at = kept.index(key)
            places.append((kept[at - 1], kept[at + 1 : at + 2]))
        if places[0] != places[1]:
            return "apart"
        return "between" if places[0][1] else "last"

    def _are_identifiers(self) -> bool:
        return all(len(each.values) > 0.9 * each.filled for each in (self.one, self.other))

    def _have_their_own_words(self) -> bool:
        """Text values that no other column has. Many columns share Yes and No."""
        if self.one.numbers is not None or self.one.is_date or truth_values(self.one.values):
            return False
        words = set(map(folded, _commonest(self.one)))
        return not any(
            key not in self.keys and len(words & set(map(folded, column.values[:100]))) > 1
            for table in self.tables
            for key, column in table.columns.items()
            if any(mine in table.columns for mine in self.keys)
        )

    def _relation(self) -> Literal["agree", "disagree", "unknown"]:
        """Whether the two correlate with the shared columns alike."""
        value = _commonest(self.one)[0]
        found = []
        for key in self.keys:
            parts = {t.site: _variable(t.columns[key], value) for t in holders(self.tables, key)}
            found.append(self.shared.correlations(parts, apart_from=key))
        # Codes such as 1 and 2 may run in either direction.
        is_ordered = _distance(self.one, self.other) < 1 or len(self.one.values) > _MOST_CODES
        if found[0].agree(found[1]):
            return "agree"
        return "disagree" if is_ordered and found[0].disagree(found[1]) else "unknown"


def _variable(column: Column, value: str) -> np.ndarray:
    if truths := truth_values(column.values):
        return column.rows_of(max(truths, key=truths.__getitem__))
    if column.numbers is not None:
        return column.numbers
    return column.rows_of(_counterpart(value, column) or value)


def _counterpart(value: str, column: Column) -> str | None:
    alike = ("spelling", "synonym")
    return next((v for v in _commonest(column) if value_likeness(value, v) in alike), None)


def _commonest(column: Column) -> list[str]:
    return [column.values[at] for at in np.argsort(-column.counts, kind="stable")[:_MOST_CODES]]


def _distance(one: Column, other: Column) -> float:
    """Between the distributions: 0 if they are equal, and 1 if they have nothing in common."""
    truths = [truth_values(each.values) for each in (one, other)]
    if truths[0] and truths[1]:
        yes = [
            sum(column.shares[value] for value in meanings if meanings[value])
            for column, meanings in ((one, truths[0]), (other, truths[1]))
        ]
        return abs(yes[0] - yes[1])
    if one.numbers is not None and other.numbers is not None:
        return float(ks_2samp(one.known, other.known, method="asymp").statistic)
    if one.is_date and other.is_date:
        return 2 * _CLOSE - 0.01
    if any(each.numbers is not None and len(each.values) > _MOST_CODES for each in (one, other)):
        return 1.0
    shares = {folded(value): share for value, share in other.shares.items()}
    alike = {value: _counterpart(value, other) for value in _commonest(one)}
    return 1 - sum(
        min(share, shares.get(folded(alike.get(value) or value), 0))
        for value, share in one.shares.items()
    )
