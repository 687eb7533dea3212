"""All that `init` proposes for one table, or for one table at each site."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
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
from fedpriv.experiments.starter.proposals import Proposal, applied, config_of
from fedpriv.experiments.starter.sites.joining import Joining
from fedpriv.experiments.starter.sources import stated_keys
from fedpriv.experiments.starter.texts import (
    is_free_text,
    label_candidates,
    propose_author,
    propose_language_model,
    propose_single_column,
    propose_text,
)
from fedpriv.scenario.schema import DataConfig


def propose_for_tables(keys: dict[str, Any]) -> list[Proposal]:
    """Fill in what the user's `data` keys leave open."""
    single = propose_single_column(config_of(keys))
    keys = applied(keys, single)
    config = config_of(keys)
    tables, proposals = read_tables(keys)
    proposals = [*single, *proposals]
    stated = [*config.categorical, *config.categories, *config.ranges]
    joining = Joining(tables, config)
    joining.harmonise(_keys_of([*_roles(config), *stated], tables))
    tables = joining.tables
    columns = {key: pooled(tables, key) for key in all_keys(tables)}
    roles: list[Proposal] = []

    def free(*also_taken: str | None) -> dict[str, Column]:
        now = config_of(applied(keys, roles))
        taken = _keys_of([now.owner, now.person, now.text, *now.drop, *also_taken], tables)
        return {key: column for key, column in columns.items() if key not in taken}

    if config.text is None and (text := propose_text(free(*config.label_terms), config)):
        roles.append(text)
    has_text = config.text is not None or bool(roles)
    is_one_table = config.owner is None and config.clients is None
    owner = propose_owner(free(*config.label_terms)) if is_one_table else None
    if has_text and config.person is None:
        has_owners = not is_one_table or owner is not None
        roles += propose_author(free(*config.label_terms), has_owners=has_owners)
    is_open = config.person is None and all(each.path != ("person",) for each in roles)
    if is_open and (person := propose_person(tables, free(*config.label_terms))):
        roles.append(person)
    roles += [owner] if owner else []
    if not has_text or (config.task != "language_model" and (config.label or "task" in keys)):
        roles += propose_outcome(tables, free(), config, has_task="task" in keys)
    elif config.task != "language_model" and (candidates := label_candidates(free())):
        found = propose_outcome(tables, candidates, config, has_task=False)
        evidence = "It is the column most like a label. For none, use --task language_model."
        roles += [
            replace(p, evidence=evidence) if p.path == ("label",) and p.is_applied else p
            for p in found
        ]
    elif config.task != "language_model":
        roles.append(propose_language_model(free()))

    config = config_of(applied(keys, roles))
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
            config = config_of(applied(keys, roles))
    is_local = config.local_persons or any(site.local_persons for site in config.sites.values())
    if config.person is not None and not is_local:
        roles += propose_local_persons(tables, config.person)
    if has_text:
        used = _keys_of(_roles(config), tables)
        mappings = [each for each in joining.proposals if _is_needed(each, used, config)]
        return [*proposals, *roles, *mappings]
    features = free(*config.label_terms, *stated)
    roles += [_with_text_hint(each, features) for each in propose_readings(features)]
    roles += joining.incomplete_columns(list(free(*config.label_terms)))
    return [*proposals, *_without_needless(joining.proposals, roles)]


def guess_roles(paths: Sequence[Path], config: DataConfig) -> DataConfig:
    """The config with all that `init` would apply. `paths` are those that the config names."""
    keys = stated_keys(config)
    return DataConfig(**applied(keys, propose_for_tables(keys)))


def _roles(config: DataConfig) -> list[str | None]:
    return [*config.label_terms, config.owner, config.person, config.text]


def _is_needed(mapping: Proposal, used: set[str], config: DataConfig) -> bool:
    """Beside a text, only the columns with a role are read. The text itself is never recoded."""
    kind, column = (mapping.path[2:] if mapping.path[0] == "clients" else mapping.path)[:2]
    if kind == "rename":
        return column_key(mapping.value) in used
    return column_key(column) in used - {column_key(config.text or "")}


def _with_text_hint(proposal: Proposal, features: dict[str, Column]) -> Proposal:
    column = features.get(column_key(proposal.value))
    if proposal.path != ("drop",) or column is None or not is_free_text(column):
        return proposal
    evidence = "Free text. To train on it in place of the other columns, run init with --text."
    return replace(proposal, evidence=evidence)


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
