"""The partition in which each client is one owner or site."""

import numpy as np

from fedpriv.data.dataset import Dataset, LeftOut, Reserve
from fedpriv.data.partitions.dealing import Deck
from fedpriv.data.partitions.spare import usable_test_rows
from fedpriv.errors import InputError
from fedpriv.scenario.schema import PartitionConfig


def deal_owners(
    dataset: Dataset,
    deck: Deck,
    config: PartitionConfig,
    reserve: Reserve,
    stream: np.random.Generator,
    *,
    sites: bool,
) -> tuple[tuple[int, ...], list[np.ndarray], LeftOut]:
    """The owners that take part, the rows that each trains on, and the same for the others."""
    if dataset.owner is None:
        raise InputError(
            "partition.kind: by_owner needs owners, and this data has none. "
            "Set data.owner, or choose another kind."
        )
    piles = deck.piles(dataset.owner, len(dataset.owner_names))
    held = np.array([len(pile) for pile in piles])
    if sites:
        _check_sites(dataset, config, held)
    present = np.flatnonzero(held)
    clients = _count_clients(config, len(present), 0 if sites else reserve.owners)
    given = config.records_per_client
    sizes = [given] * clients if isinstance(given, int) else given
    owners = candidates = present
    if clients < len(present):
        candidates = stream.permutation(present)
        owners = _choose(candidates, held, sizes or [1] * clients)
    size_class = np.unique(sizes or [1]).searchsorted(held, side="right")
    others = candidates[~np.isin(candidates, owners)]

    if sizes is None:
        kept = held - _held_back(dataset, dataset.owner, held, reserve)
        hands = [piles[owner].deal(kept[owner]) for owner in (*owners, *others)]
    else:
        _check_sizes(dataset, owners, sizes, held, sites=sites)
        kept = np.zeros_like(held)
        kept[owners] = sizes
        for number in np.unique(size_class[owners]):
            alike = others[size_class[others] == number]
            kept[alike] = np.resize(kept[owners[size_class[owners] == number]], len(alike))
        hands = [piles[owner].rows[: kept[owner]] for owner in (*owners, *others)]
    unused = np.concatenate([np.empty(0, dtype=np.int64), *hands[clients:]])
    return tuple(owners.tolist()), hands[:clients], LeftOut(rows=unused, size_class=size_class)


def _check_sizes(
    dataset: Dataset, owners: np.ndarray, sizes: list[int], held: np.ndarray, *, sites: bool
) -> None:
    for owner, size in zip(owners, sizes, strict=True):
        if (there := int(held[owner])) < size:
            raise InputError(
                f"partition.records_per_client: {dataset.owner_names[owner]!r} has {there:,} "
                f"training records, not {size:,}: {size - there:,} are missing. Lower it"
                + ("." if sites else ", or set partition.clients to use only the larger owners.")
            )


def _held_back(
    dataset: Dataset, owner: np.ndarray, held: np.ndarray, reserve: Reserve
) -> np.ndarray:
    """For each owner, how many of its `held` training rows to keep for the attacks."""
    tested, usable = (
        np.bincount(owner[rows] + 1, minlength=len(held) + 1)[1:]
        for rows in (
            dataset.random_test_rows,
            usable_test_rows(dataset),
        )
    )
    wanted = np.ceil(reserve.share_of_each_owner * (held + tested)).astype(np.int64)
    lacking = np.maximum(wanted - tested, 0)
    if reserve.compared:
        # Where too few test rows can be non-members, training rows take their place.
        lacking = np.where(lacking + usable < wanted // 2, wanted - usable, lacking)
    return np.minimum(lacking, held // 2)


def _check_sites(dataset: Dataset, config: PartitionConfig, held: np.ndarray) -> None:
    if config.kind not in ("iid", "by_owner"):
        raise InputError(
            f"partition.kind: data.clients already makes one client of each source, so "
            f"{config.kind} cannot apply. Remove it, or give one source as data.path."
        )
    if not held.all():
        raise InputError(
            f"data.clients.{dataset.owner_names[held.argmin()]}: no record is left for training. "
            "Give it more records, or leave it out."
        )
    given = config.records_per_client
    listed = len(given) if isinstance(given, list) else None
    for key, count in (("clients", config.clients), ("records_per_client", listed)):
        if count not in (None, len(held)):
            raise InputError(
                f"partition.{key}: this gives {count} clients, and data.clients names "
                f"{len(held)}. Remove it, or make them agree."
            )


def _count_clients(config: PartitionConfig, owners: int, left_out: int) -> int:
    clients, given = config.clients, config.records_per_client
    if isinstance(given, list):
        if not given or clients not in (None, len(given)):
            raise InputError(
                f"partition.records_per_client: it lists {len(given)} sizes for "
                f"{clients or owners} clients. Give one for each client, or a single number."
            )
        clients = len(given)
    if clients is not None and clients > owners:
        raise InputError(
            f"partition.clients: {clients:,} clients need as many owners, and the data has "
            f"{owners:,}: {clients - owners:,} are missing. Use fewer clients."
        )
    return clients or owners - min(left_out, owners // 2)


def _choose(candidates: np.ndarray, held: np.ndarray, sizes: list[int]) -> np.ndarray:
    """For each client the first free candidate with enough records, the largest clients first."""
    owners = np.empty(len(sizes), dtype=np.int64)
    for size in sorted(set(sizes), reverse=True):
        clients = [client for client, wanted in enumerate(sizes) if wanted == size]
        fitting = np.flatnonzero(held[candidates] >= size)[: len(clients)]
        if len(fitting) < len(clients):
            raise InputError(
                f"partition.records_per_client: {len(clients):,} clients need {size:,} records, "
                f"and {len(fitting):,} owners have so many: {len(clients) - len(fitting):,} are "
                "missing. Lower it, or use fewer clients."
            )
        owners[clients] = candidates[fitting]
        candidates = np.delete(candidates, fitting)
    return owners
