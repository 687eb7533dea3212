"""Deal a data set's training rows to clients."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedpriv.data.copies import playable
from fedpriv.data.dataset import Dataset, Reserve, Split
from fedpriv.data.partitions.dealing import Deck
from fedpriv.data.partitions.owners import deal_owners
from fedpriv.data.partitions.spare import describe_dealing, usable_test_rows
from fedpriv.errors import InputError
from fedpriv.scenario.schema import PartitionConfig
from fedpriv.streams import Streams

_NO_RESERVE = Reserve()
_MOST_ROWS_A_NON_MEMBER = 8
"""With fewer non-members than one for so many training rows, a client's game may be refused. Test
rows that cannot serve are then replaced by training rows."""


def partition(
    dataset: Dataset,
    config: PartitionConfig,
    streams: Streams,
    reserve: Reserve = _NO_RESERVE,
    *,
    sites: bool = False,
) -> Split:
    """With `sites`, each owner is a client that the scenario named.

    Every partition deals from one random order of the records (of the persons, where there are
    such), so the rows left over are exchangeable with the members of the same `Dealing.profile`.
    """
    if config.kind in ("by_label", "dirichlet") and not dataset.task.has_classes:
        raise InputError(
            f"partition.kind: {config.kind} deals by class, and this task has none. "
            "Use iid or by_owner."
        )
    stream = streams.numpy("partition")
    person = dataset.unit
    deck = Deck(dataset.train_rows, stream.permutation(person.max() + 1)[person])
    owners, left_out = None, None
    # A named data set's sites are the clients, unless the scenario deals its records otherwise.
    as_published = dataset.owners_are_sites and config.kind == "iid" and config.clients is None
    if sites or as_published or config.kind == "by_owner":
        owners, hands, left_out = deal_owners(dataset, deck, config, reserve, stream, sites=sites)
        names = tuple(dataset.owner_names[owner] for owner in owners)
    else:
        hands = _deal_pool(dataset, deck, config, reserve, stream)
        names = tuple(str(client) for client in range(len(hands)))

    is_member = np.zeros(person.max() + 1, dtype=bool)
    is_member[person[np.concatenate(hands)]] = True
    unheld = [dataset.train_rows[~is_member[person[dataset.train_rows]]]]
    unheld.append(dataset.random_test_rows)
    spare = streams.numpy("partition", "spare").permutation(np.concatenate(unheld))
    if (is_playable := playable(dataset, hands, spare)) is not None:
        spare = spare[is_playable[spare]]
    dealing = describe_dealing(dataset, _piles(dataset, config, owners), hands, spare)
    return Split(
        rows=tuple(hand if dataset.person is None else stream.permutation(hand) for hand in hands),
        names=names,
        spare=spare,
        owners=owners,
        left_out=left_out,
        dealing=replace(dealing, playable=is_playable),
    )


def _piles(dataset: Dataset, config: PartitionConfig, owners: tuple[int, ...] | None) -> np.ndarray:
    """Each row's pile, as in `Dealing`."""
    if owners is not None and dataset.owner is not None:
        return np.where(np.isin(dataset.owner, owners), dataset.owner, -1)
    if config.labels is not None:
        # Classes that go to the same clients are dealt alike.
        holders = [tuple(clients) for clients in _holders(dataset, config.labels)]
        numbers = {clients: number if clients else -1 for number, clients in enumerate(holders)}
        return np.array([numbers[clients] for clients in holders])[dataset.records.y]
    if config.alpha is not None:
        return _first_classes(dataset)
    return np.zeros(len(dataset.records), dtype=np.int64)


def _deal_pool(
    dataset: Dataset,
    deck: Deck,
    config: PartitionConfig,
    reserve: Reserve,
    stream: np.random.Generator,
) -> list[np.ndarray]:
    clients = _count_clients(config)
    if clients > deck.persons:
        raise InputError(
            f"partition.clients: {clients:,} clients need one each of {deck.persons:,} training "
            f"{'records' if dataset.person is None else 'persons'}: "
            f"{clients - deck.persons:,} are missing. Use fewer clients."
        )
    given = config.records_per_client
    sizes = [given] * clients if isinstance(given, int) else given
    if sizes is None:
        spare_anyway = len(dataset.random_test_rows)
        room = min(len(deck) // 2, (deck.persons - clients) * len(deck) // deck.persons)
        held_back, usable = max(reserve.records - spare_anyway, 0), len(usable_test_rows(dataset))
        if held_back + usable < min(reserve.compared, len(deck) // _MOST_ROWS_A_NON_MEMBER):
            held_back = reserve.records - usable
        deck.deal(min(held_back, room))
    elif sum(sizes) > len(deck):
        raise _shortage(f"the clients need {sum(sizes):,} records", sum(sizes), len(deck))

    if config.labels is not None:
        hands = _by_label(dataset, deck, config.labels, sizes)
    elif config.alpha is not None:
        hands = _dirichlet(dataset, deck, config.alpha, clients, sizes, stream)
    else:
        hands = [deck.deal(size) for size in sizes] if sizes else deck.deal_all(np.ones(clients))

    for client, hand in enumerate(hands):
        if sizes and len(hand) < sizes[client]:
            raise _shortage(f"client {client} needs {sizes[client]:,}", sizes[client], len(hand))
        if not len(hand):
            raise InputError(
                f"partition: no training record is left for client {client}. "
                "Use fewer clients, or give it more classes."
            )
    return [hand[:size] for hand, size in zip(hands, sizes, strict=True)] if sizes else hands


def _count_clients(config: PartitionConfig) -> int:
    stated = {
        key: value if isinstance(value, int) else len(value)
        for key in ("clients", "labels", "records_per_client")
        if isinstance(value := getattr(config, key), int if key == "clients" else list)
    }
    for key, count in stated.items():
        if count == 0:
            raise InputError(f"partition.{key}: the list is empty. Give one entry for each client.")
    if len(set(stated.values())) > 1:
        counts = " and ".join(f"{key} gives {count}" for key, count in stated.items())
        raise InputError(f"partition: the number of clients differs: {counts}. Make them agree.")
    return next(iter(stated.values()), 2)


def _shortage(need: str, wanted: int, available: int) -> InputError:
    return InputError(
        f"partition.records_per_client: {need}, and there are {available:,} to give: "
        f"{wanted - available:,} are missing. Lower it, or use fewer clients."
    )


def _by_label(
    dataset: Dataset, deck: Deck, labels: Sequence[Sequence[int | str]], sizes: Sequence[int] | None
) -> list[np.ndarray]:
    piles = deck.piles(dataset.records.y, len(dataset.class_names))
    holders = _holders(dataset, labels)
    weights = np.ones(len(labels))
    if sizes:
        available = np.zeros(len(labels))
        for pile, clients in zip(piles, holders, strict=True):
            available[clients] += len(pile)
        weights = np.divide(sizes, np.maximum(available, 1))
    parts: list[list[np.ndarray]] = [[] for _ in labels]
    for pile, clients in zip(piles, holders, strict=True):
        if clients:
            for client, rows in zip(clients, pile.deal_all(weights[clients]), strict=True):
                parts[client].append(rows)
    return [deck.hand(each) for each in parts]


def _holders(dataset: Dataset, labels: Sequence[Sequence[int | str]]) -> list[list[int]]:
    """For each class, the clients that list it."""
    holders: list[list[int]] = [[] for _ in dataset.class_names]
    for client, listed in enumerate(labels):
        key = f"partition.labels.{client}"
        if not listed:
            raise InputError(f"{key}: the list is empty. Give the client at least one class.")
        for number in {dataset.class_number(label, key) for label in listed}:
            holders[number].append(client)
    return holders


def _first_classes(dataset: Dataset) -> np.ndarray:
    """Each row's class. A person goes whole to one client, under that of their first record."""
    _, first, unit = np.unique(dataset.unit, return_index=True, return_inverse=True)
    return dataset.records.y[first][unit]


def _dirichlet(
    dataset: Dataset,
    deck: Deck,
    alpha: float,
    clients: int,
    sizes: Sequence[int] | None,
    stream: np.random.Generator,
) -> list[np.ndarray]:
    classes = _first_classes(dataset)
    # Beyond these bounds the draws underflow or overflow, and look no different.
    alpha = min(max(alpha, 1e-6), 1e12)
    if sizes:
        piles = deck.piles(classes, len(dataset.class_names))
        left = np.array([len(pile) for pile in piles])
        mixes = (stream.dirichlet(np.full(len(piles), alpha)) for _ in sizes)
        return [
            deck.hand(_draw(piles, left, mix, size, stream))
            for mix, size in zip(mixes, sizes, strict=True)
        ]
    # One record each first, so that no client is left with none.
    parts = [[deck.deal(1)] for _ in range(clients)]
    for pile in deck.piles(classes, len(dataset.class_names)):
        if len(pile):
            counts = stream.multinomial(pile.persons, stream.dirichlet(np.full(clients, alpha)))
            takers = np.flatnonzero(counts)
            for client, rows in zip(takers, pile.deal_all(counts[takers]), strict=True):
                parts[client].append(rows)
    return [deck.hand(each) for each in parts]


def _draw(
    piles: list[Deck], left: np.ndarray, mix: np.ndarray, size: int, stream: np.random.Generator
) -> list[np.ndarray]:
    """Draw `size` rows by the class mix, and make up for a class that has run out from the rest."""
    parts = [np.empty(0, dtype=np.int64)]
    while size > 0 and left.any():
        chances = mix * (left > 0)
        chances = chances if chances.sum() > 1e-300 else left
        counts = stream.multinomial(size, chances / chances.sum())
        for number in stream.permutation(np.flatnonzero(counts)):
            parts.append(rows := piles[number].deal(max(min(int(counts[number]), size), 0)))
            left[number] -= len(rows)
            size -= len(rows)
    return parts
