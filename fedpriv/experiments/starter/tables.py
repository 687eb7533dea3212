"""All that `init` proposes for one table, or for one table at each site."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fedpriv.data.tables.labels import find_term
from fedpriv.data.tables.sheet import column_key
from fedpriv.experiments.starter.columns import Column, Table, all_keys, holders, pooled
from fedpriv.experiments.starter.headers import read_tables
from fedpriv.experiments.starter.identifiers import (
    propose_local_persons,
    propose_owner,
    propose_person,
    propose_readings,
)
from fedpriv.experiments.starter.outcome import propose_outcome
from fedpriv.experiments.starter.proposals import Proposal, applied
from fedpriv.experiments.starter.sites.joining import Joining
from fedpriv.experiments.starter.sources import stated_keys
from fedpriv.scenario.schema import DataConfig


def propose_for_tables(keys: dict[str, Any]) -> list[Proposal]:
    """Fill in what the user's `data` keys leave open."""
    config = DataConfig(**keys)
    tables, proposals = read_tables(keys)
    stated = [*config.categorical, *config.categories, *config.ranges]
    joining = Joining(tables, config)
    joining.harmonise(_keys_of([*_roles(config), *stated], tables))
    tables = joining.tables
    columns = {key: pooled(tables, key) for key in all_keys(tables)}
    roles: list[Proposal] = []

    def free(*also_taken: str | None) -> dict[str, Column]:
        now = DataConfig(**applied(keys, roles))
        taken = _keys_of([now.owner, now.person, *now.drop, *also_taken], tables)
        return {key: column for key, column in columns.items() if key not in taken}

    if config.person is None and (person := propose_person(tables, free(*config.label_terms))):
        roles.append(person)
    is_one_table = config.owner is None and config.clients is None
    if is_one_table and (owner := propose_owner(free(*config.label_terms))):
        roles.append(owner)
    roles += propose_outcome(tables, free(), config, has_task="task" in keys)

    config = DataConfig(**applied(keys, roles))
    labels = [columns[key] for key in _keys_of(config.label_terms, tables)]
    is_everywhere = all(len(holders(tables, column_key(c.name))) == len(tables) for c in labels)
    gaps = max((len(column) - column.filled for column in labels), default=0)
    if gaps and is_everywhere and not config.drop_unlabelled:
        roles.append(Proposal(("drop_unlabelled",), True, f"{gaps:,} rows have no label."))
    if gaps and config.person is None:
        # A row that is left out, such as a row of units, need not name a person.
        is_kept = np.all([column.codes >= 0 for column in labels], axis=0)
        kept = {key: column.only(is_kept) for key, column in free(*config.label_terms).items()}
        if (person := propose_person(tables, kept)) and person.is_applied:
            roles = [person, *(each for each in roles if each.path != person.path)]
            config = DataConfig(**applied(keys, roles))
    is_local = config.local_persons or any(site.local_persons for site in config.sites.values())
    if config.person is not None and not is_local:
        roles += propose_local_persons(tables, config.person)
    roles += propose_readings(free(*config.label_terms, *stated))
    roles += joining.incomplete_columns(list(free(*config.label_terms)))
    return [*proposals, *_without_needless(joining.proposals, roles)]


def guess_roles(paths: Sequence[Path], config: DataConfig) -> DataConfig:
    """The config with all that `init` would apply. `paths` are those that the config names."""
    keys = stated_keys(config)
    return DataConfig(**applied(keys, propose_for_tables(keys)))


def _roles(config: DataConfig) -> list[str | None]:
    return [*config.label_terms, config.owner, config.person]


def _keys_of(terms: Iterable[str | None], tables: Sequence[Table]) -> set[str]:
    """The columns that these names, or conditions such as `num > 0`, are about."""
    known = set(all_keys(tables))
    found = (find_term(text, known) for text in terms if text is not None)
    return {column_key(term.column) for term in found if term is not None}


def _without_needless(mappings: Sequence[Proposal], roles: Sequence[Proposal]) -> list[Proposal]:
    """A dropped column needs no mapping, and a list needs each item once."""
    dropped = {column_key(p.value) for p in roles if p.path == ("drop",) and p.is_applied}
    kept: dict[tuple[object, ...], Proposal] = {}
    for each in (*roles, *mappings):
        rest = each.path[2:] if each.path[0] == "clients" else each.path
        column = each.value if rest == ("categorical",) else rest[-1]
        column = rest[1] if rest[0] in ("values", "convert") else column
        if rest[0] not in ("values", "convert", "categorical") or column_key(column) not in dropped:
            kept.setdefault((*each.path, repr(each.value), each.is_applied), each)
    return list(kept.values())
