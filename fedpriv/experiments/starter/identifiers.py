"""Propose the owner and the person, and what to do with other identifiers and numeric codes."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

import numpy as np

from fedpriv.data.identifiers import show_a_match
from fedpriv.data.readers.source import Field, folded
from fedpriv.data.tables.identifying import looks_like_identifier
from fedpriv.data.tables.sheet import column_key
from fedpriv.experiments.starter.columns import Column, Table, holders
from fedpriv.experiments.starter.names import names_a_person, phrase, truth_values
from fedpriv.experiments.starter.proposals import Proposal, quoted

_OWNER = re.compile(
    r"(site|hospital|clinic|cent(re|er)|bank|branch|institution|owner)( (id|name))?"
)
_CODE = re.compile(r".*\b(code|type|category|zip|postcode)|.+ id")
_CONSTANT_FOR_A_PERSON = re.compile(
    r"sex|gender|race|ethnicity|dob|.*\bbirth\b.*|blood (type|group)"
)
_LETTERED = re.compile(r"[A-Za-z]{1,2}\d[\d.]*")
_MOST_OWNERS = 1000
_MOST_CODES = 100
_ROWS_FOR_A_CODE = 20
_FEWEST_SHARED = 10
_MOST_SITES_ON_AVERAGE = 4


def propose_owner(columns: Mapping[str, Column]) -> Proposal | None:
    for column in columns.values():
        is_few = 2 <= len(column.values) <= min(_MOST_OWNERS, len(column) // 20)
        if _OWNER.fullmatch(phrase(column.name)) and is_few and column.filled == len(column):
            evidence = f"Its name says so, and it has {len(column.values):,} values."
            return Proposal(("owner",), column.name, evidence)
    return None


def propose_person(tables: Sequence[Table], columns: Mapping[str, Column]) -> Proposal | None:
    """A repeating column named like a person's number; of several, one that links the sites."""

    def repeats_at_a_site(key: str) -> bool:
        return any(each.columns[key].counts.max(initial=0) > 1 for each in holders(tables, key))

    named = [c for c in columns.values() if names_a_person(c.name)]
    # A bare `id` that only recurs between sites is a row number.
    bare = [c for k, c in columns.items() if phrase(c.name) == "id" and repeats_at_a_site(k)]
    candidates = [
        column
        for column in sorted(named, key=lambda each: each.filled < len(each)) + bare
        if 2 <= len(column.values) < column.filled and not truth_values(column.values)
    ]
    if not candidates:
        return None
    first = candidates[0]
    # A column with far fewer values, such as the `user` who typed the record, is someone else.
    rivals = [c for c in candidates if len(c.values) * _MOST_SITES_ON_AVERAGE >= len(first.values)]
    column = linking = first
    if rivals[1:]:
        ranked = sorted(rivals, key=lambda each: _linking(tables, each, first), reverse=True)
        linking = ranked[0]
        column = next((each for each in ranked if each.filled == len(each)), linking)
    evidence = (
        f"{len(column.values):,} values, of which {(column.counts > 1).sum():,} are in "
        f"several rows (up to {column.counts.max():,})."
    )
    if column is not linking:
        evidence += (
            f" {quoted(linking.name)} links the sites better, but has gaps. Fill them in and use "
            "that, or a person at two sites may count as two."
        )
    elif column is not first:
        evidence += f" It links the sites better than {quoted(first.name)}."
    if gaps := len(column) - column.filled:
        evidence += f" But {gaps:,} rows have none. Fill them in, or no ε covers a person."
        return Proposal(("person",), column.name, evidence, "question")
    return Proposal(("person",), column.name, evidence)


def _linking(tables: Sequence[Table], column: Column, first: Column) -> tuple[bool, bool]:
    """Whether the column links persons between sites, and whether by more than a common count."""
    if len(tables) == 1:
        # The sites are not known yet, but a shared number joins whole persons of a local one.
        pairs = np.unique(np.stack([first.codes, column.codes])[:, column.codes >= 0], axis=1)
        is_coarser = pairs.shape[1] == len(np.unique(pairs[0])) > len(column.values)
        return is_coarser, is_coarser
    key = column_key(column.name)
    parts = [table.columns[key] for table in holders(tables, key) if table.columns[key].values]
    sizes = [len(part.values) for part in parts]
    is_shared = show_a_match(sum(sizes) - len(Column.joined(parts).values), min(sizes))
    return is_shared, is_shared and not all(map(_counts_up, parts))


def propose_local_persons(tables: Sequence[Table], person: str) -> Iterator[Proposal]:
    """Only ever a question: counting one person as two would understate their ε."""
    key = column_key(person)
    first_rows = {table.site: _first_rows(table.columns[key]) for table in holders(tables, key)}
    for one, other in combinations(holders(tables, key)[:20], 2):
        mine, theirs = first_rows[one.site], first_rows[other.site]
        shared = [value for value in mine if value in theirs]
        if len(shared) < _FEWEST_SHARED:
            continue
        rows = [np.array([each[value] for value in shared]) for each in (mine, theirs)]
        compared = list(_disagreements(one, other, *rows))
        sites = f"{len(shared):,} numbers are at both {quoted(one.site)} and {quoted(other.site)}"
        if differing := [(name, share) for name, share, is_chance in compared if is_chance]:
            evidence = (
                f"{sites}, but {differing[0][1]:.0%} of them differ in {quoted(differing[0][0])}."
            )
        elif not compared and all(_counts_up(table.columns[key]) for table in (one, other)):
            evidence = f"{sites}, and each site's numbers count up from the start."
        else:
            continue
        yield Proposal(
            ("local_persons",),
            True,
            f"{evidence} Does each site number its own persons? Enable this only if you know so: "
            "if a number is one person everywhere, it understates that person's ε.",
            "question",
        )
        return


def propose_readings(columns: Mapping[str, Column]) -> Iterator[Proposal]:
    """For each feature that is an identifier or a numeric code, how to keep it from misleading."""
    for column in columns.values():
        count = f"{len(column.values):,} values in {column.filled:,} rows."
        if len(lettered := [t for t in column.stray if _LETTERED.fullmatch(t)]) > 2:
            evidence = f"Among its numbers are codes such as {quoted(lettered[0])}."
            yield Proposal(("categorical",), column.name, evidence, is_item=True)
        elif _is_code(column):
            if column.numbers is not None and len(column.values) > 2:
                evidence = f"Named like a code, with {count}"
                yield Proposal(("categorical",), column.name, evidence, is_item=True)
        elif is_identifier(column):
            yield Proposal(("drop",), column.name, f"An identifier: {count}", is_item=True)


def is_identifier(column: Column) -> bool:
    if _is_code(column) or not column.values:
        return False
    if names_a_person(column.name) and len(column.values) > max(column.filled / 10, 2):
        return True
    field = Field(
        name=column.name,
        reading="date" if column.is_date else "",
        categories=tuple(column.values) if column.numbers is None else None,
    )
    return looks_like_identifier(field, column.codes if column.numbers is None else column.numbers)


def _is_code(column: Column) -> bool:
    is_few = len(column.values) <= min(_MOST_CODES, column.filled / _ROWS_FOR_A_CODE)
    is_named = _CODE.fullmatch(phrase(column.name)) and not names_a_person(column.name)
    return bool(is_named and is_few and (column.numbers is None or column.is_whole))


def _first_rows(column: Column) -> dict[str, int]:
    codes, rows = np.unique(column.codes, return_index=True)
    pairs = zip(codes.tolist(), rows.tolist(), strict=True)
    return {folded(column.values[code]): row for code, row in pairs if code >= 0}


def _disagreements(
    one: Table, other: Table, rows: np.ndarray, other_rows: np.ndarray
) -> Iterator[tuple[str, float, bool]]:
    """For each trait that a person keeps: how often it differs, and whether as for strangers."""
    for key, column in one.columns.items():
        if key in other.columns and _CONSTANT_FOR_A_PERSON.fullmatch(phrase(column.name)):
            codes = Column.joined([column, other.columns[key]]).codes
            mine, theirs = codes[rows], codes[one.rows + other_rows]
            is_known = (mine >= 0) & (theirs >= 0)
            mine, theirs = mine[is_known], theirs[is_known]
            if len(mine) < _FEWEST_SHARED:
                continue
            size = codes.max() + 1
            alike = np.bincount(mine, minlength=size) @ np.bincount(theirs, minlength=size)
            strangers, share = 1 - alike / len(mine) ** 2, float((mine != theirs).mean())
            if strangers > 0.1:
                yield column.name, share, share > strangers / 2


def _counts_up(column: Column) -> bool:
    digits = [re.sub(r"\D", "", value)[:18] for value in column.values]
    numbers = [int(each) for each in digits if each]
    return len(numbers) == len(digits) and max(numbers) - min(numbers) < 2 * len(numbers)
