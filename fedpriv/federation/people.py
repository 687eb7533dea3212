"""Which clients hold each person's records, as far as the data and the scenario say."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from fedpriv.accounting.people import Holdings
from fedpriv.data import Dataset
from fedpriv.data.identifiers import show_a_match
from fedpriv.errors import InputError

_KEY = "privacy.max_sites_per_person"
_MOST_SETS = 5000
_LINKED = -1  # in place of an owner: the person numbers that mean the same everywhere


@dataclass(frozen=True)
class People:
    holdings: Mapping[Holdings, int]
    """How many persons have each pattern of (client, records there). A pattern that cannot be
    seen, but has to be allowed for, has 0."""
    assumption: str = ""
    """What those patterns rest on, for reports."""

    @property
    def overlaps(self) -> set[tuple[int, ...]]:
        """Each set of clients that may hold the same person."""
        return {tuple(client for client, _ in each) for each in self.holdings}

    def allowing_for(self, others: "People") -> "People":
        return People(dict.fromkeys(others.holdings, 0) | dict(self.holdings), others.assumption)


def find_people(
    dataset: Dataset, rows: Sequence[np.ndarray], names: Sequence[str], most_sites: int | None
) -> People:
    """For clients that hold these rows. `most_sites` is `privacy.max_sites_per_person`."""
    person, source = dataset.linked_person, _numbering(dataset)
    assert person is not None
    held: dict[tuple[int, int], list[tuple[int, int]]] = defaultdict(list)
    # For each client, the most records that one person has there under each numbering.
    largest: list[dict[int, int]] = [defaultdict(int) for _ in rows]
    for client, own in enumerate(rows):
        keys = zip(source[own].tolist(), person[own].tolist(), strict=True)
        for key, count in Counter(keys).items():
            held[key].append((client, count))
            largest[client][key[0]] = max(largest[client][key[0]], count)
    seen = Counter(map(tuple, held.values()))
    unmatched = Counter(
        {
            client: records
            for client, each in enumerate(largest)
            if (records := sum(n for numbering, n in each.items() if numbering != _LINKED))
        }
    )
    if most_sites is not None:
        _check_bound(seen, names, most_sites)
        allowed = _any_sites([sum(each.values()) for each in largest], most_sites)
        assumption = f"It allows for any {most_sites:,} of the clients ({_KEY})."
        if unmatched:
            assumption += " Person numbers are local to a site, so that bound is taken on trust."
    elif unmatched:
        linked = {(), *(tuple(each) for key, each in held.items() if key[0] == _LINKED)}
        allowed = [tuple(sorted((Counter(dict(each)) + unmatched).items())) for each in linked]
        assumption = (
            "Where person numbers are local to a site, it allows for one person at all such sites. "
            f"If you know a lower bound, state it as {_KEY}."
        )
    else:
        return People(seen)
    return People(dict.fromkeys(sorted(allowed), 0) | seen, assumption)


def unlinked_site_warnings(dataset: Dataset, most_sites: int | None) -> list[str]:
    """Sites with nobody in common look the same as sites that each number their own persons."""
    person, owner = dataset.linked_person, dataset.owner
    if person is None or owner is None or most_sites is not None:
        return []
    is_matched = (owner >= 0) & (_numbering(dataset) == _LINKED)
    sites, site = np.unique(owner[is_matched], return_inverse=True)
    if len(sites) < 2:
        return []
    # Imported here, since few runs need them and they bring all of SciPy's linear algebra.
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    holds = coo_array((np.ones(len(site)), (site, person[is_matched]))).tocsr().sign()
    shared = (holds @ holds.T).tocoo()
    persons = shared.diagonal()
    if persons.max() == 1:  # Each owner is one person, as with phones.
        return []
    fewest = np.minimum(persons[shared.row], persons[shared.col])
    shared.data = np.array(list(map(show_a_match, shared.data, fewest)), dtype=float)
    shared.eliminate_zeros()
    count, group = connected_components(shared, directed=False)
    if count == 1:
        return []
    firsts = sites[np.unique(group, return_index=True)[1]]
    listed = ", ".join(repr(dataset.owner_names[each][:40]) for each in firsts[:5])
    return [
        f"data.person: the sites {listed}{', …' if count > 5 else ''} have no person in common, "
        "or just one or two. A person's ε assumes that nobody else is at two of them, and is too "
        "low if each site numbers or hashes its own persons. If so, use an identifier that they "
        f"share, or set data.local_persons. Or state {_KEY}: 1 says that nobody is at two sites."
    ]


def _numbering(dataset: Dataset) -> np.ndarray:
    """For each row, the owner whose own numbers name its person, or else `_LINKED`."""
    if dataset.owner is None:
        return np.full(len(dataset.records), _LINKED)
    local = sorted(dataset.local_owners)
    return np.where(np.isin(dataset.owner, local), dataset.owner, _LINKED)


def _check_bound(seen: Mapping[Holdings, int], names: Sequence[str], most_sites: int) -> None:
    if beyond := {each: count for each, count in seen.items() if len(each) > most_sites}:
        widest = max(beyond, key=len)
        raise InputError(
            f"{_KEY}: it is {most_sites}, but {sum(beyond.values()):,} of the persons are at more "
            f"clients, one of them at {', '.join(names[client] for client, _ in widest[:10])}. "
            f"Raise it to {len(widest)}, or remove it."
        )


def _any_sites(most_records: Sequence[int], most_sites: int) -> list[Holdings]:
    """Every pattern of so many clients, with the most records that a person has at each."""
    sites = [(client, records) for client, records in enumerate(most_records) if records]
    size = min(most_sites, len(sites))
    if size > 1 and (count := math.comb(len(sites), size)) > _MOST_SETS:
        raise InputError(
            f"{_KEY}: {size} of {len(sites):,} clients can be chosen in {count:,} ways, and at "
            f"most {_MOST_SETS:,} can be accounted for. Use a smaller bound, or remove it."
        )
    return list(combinations(sites, size))
