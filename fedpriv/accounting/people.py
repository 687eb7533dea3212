"""The persons who are worst off, given where their records lie."""

import operator
from collections import defaultdict
from collections.abc import Iterable

Holdings = tuple[tuple[int, int], ...]
"""A person's (client, number of records there) pairs."""


def most_exposed(patterns: Iterable[Holdings]) -> list[Holdings]:
    """Drop each pattern that another at the same clients matches or exceeds at all of them."""
    by_clients: dict[tuple[int, ...], set[tuple[int, ...]]] = defaultdict(set)
    for pattern in patterns:
        clients, counts = zip(*sorted(pattern), strict=True)
        by_clients[clients].add(counts)
    exposed = []
    for clients, candidates in sorted(by_clients.items()):
        kept: list[tuple[int, ...]] = []
        for counts in sorted(candidates, reverse=True):
            if not any(all(map(operator.ge, other, counts)) for other in kept):
                kept.append(counts)
        exposed += [tuple(zip(clients, counts, strict=True)) for counts in kept]
    return exposed
