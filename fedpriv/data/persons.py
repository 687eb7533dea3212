"""Decide which records are about one person, and which persons may be one all the same."""

from dataclasses import replace

import numpy as np

from fedpriv.data.identifiers import unify
from fedpriv.data.readers.source import Coded, Source
from fedpriv.scenario.schema import DataConfig

_MOST_WARNINGS = 12


def with_unified_identifiers(source: Source, config: DataConfig) -> Source:
    if source.owners is not None and config.owner is not None:
        owners = unify(source.owners, source.is_test, "owner")
        source = replace(source, owners=owners.ids, warnings=source.warnings + owners.warnings)
    return source if source.persons is None else _with_persons(source, source.persons, config)


def _with_persons(source: Source, ids: Coded, config: DataConfig) -> Source:
    owner = None if source.owners is None else source.owners.codes
    # Spellings are compared between files, and a site's test file is one of its own.
    file, files_a_site = source.is_test if owner is None else owner, 1
    if owner is not None and source.is_test is not None and config.has_test_files:
        file, files_a_site = 2 * owner + source.is_test, 2
    local = _local_owners(source, config)
    numbering = np.full(len(ids.codes), -1)
    if owner is not None:
        numbering = np.where(np.isin(owner, local), owner, -1)

    codes, names = np.empty_like(ids.codes), list[str]()
    links: list[np.ndarray] = []
    spelling_links: list[np.ndarray] = []
    unmatched, warnings = set(local), list(source.warnings)
    order = np.argsort(numbering, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(numbering[order])) + 1):
        used, own = np.unique(ids.codes[rows], return_inverse=True)
        found = unify(
            Coded(own, tuple(ids.names[code] for code in used)),
            None if file is None else file[rows],
            "person",
            rows=rows,
            are_distinct=config.similar_persons == "distinct",
        )
        codes[rows] = found.ids.codes + len(names)
        links.append(found.links + len(names))
        spelling_links.append(found.spelling_links + len(names))
        names += found.ids.names
        warnings += found.warnings[: _MOST_WARNINGS - len(warnings) + len(source.warnings)]
        if owner is not None and numbering[rows[0]] < 0:
            sites = {each // files_a_site for each in found.unmatched_sites}
            unmatched |= sites if len(np.unique(owner[rows])) > 1 else set()
    if local and source.owners is not None:
        warnings.append(_local_warning([source.owners.names[each] for each in local]))
    linked = np.concatenate(links)
    return replace(
        source,
        persons=Coded(codes, tuple(names)),
        person_links=None if (linked == np.arange(len(linked))).all() else linked,
        spelling_links=np.concatenate(spelling_links),
        local_owners=frozenset(unmatched),
        warnings=tuple(warnings),
    )


def _local_owners(source: Source, config: DataConfig) -> list[int]:
    if source.owners is None or len(source.owners.names) < 2:
        return []
    if config.local_persons:
        return list(range(len(source.owners.names)))
    return [at for at, site in enumerate(config.sites.values()) if site.local_persons]


def _local_warning(names: list[str]) -> str:
    listed = ", ".join(repr(name[:40]) for name in names[:5]) + (", …" if names[5:] else "")
    return (
        f"Person numbers are local to {listed}, so a person there cannot be matched at another "
        "site. A person's ε therefore allows for someone who is at all of those sites, unless "
        "privacy.max_sites_per_person says otherwise. Such a person may also be tested on at one "
        "site and trained on at another, and no ε covers a test record."
    )
