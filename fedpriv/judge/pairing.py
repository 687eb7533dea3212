"""Pair members with non-members whom the dealing and the encoding treat alike."""

from dataclasses import dataclass

import numpy as np

from fedpriv.data.dataset import Dataset
from fedpriv.data.grouping import joint, places

_MOST_LEFT_OUT = 0.02


def paired(
    dataset: Dataset, inside: np.ndarray, outside: np.ndarray, keys: np.ndarray
) -> np.ndarray:
    """Places in `inside` and in `outside` (2 × pairs) of rows with the same key.

    Both lists are in random order, and `keys` has those of one and then of the other. A test row
    is paired only within its encoding group.
    """
    ours, theirs = np.arange(len(inside)), len(inside) + np.arange(len(outside))
    if dataset.encoding_group is None:
        pairs = _first_of_each_key(ours, theirs, keys)
    else:
        tested = np.isin(outside, dataset.test_rows)
        pairs = _first_of_each_key(ours, theirs[~tested], keys)
        keys = joint(keys, dataset.encoding_group[np.concatenate([inside, outside])])
        more = _first_of_each_key(np.delete(ours, pairs[0]), theirs[tested], keys)
        pairs = np.concatenate([pairs, more], axis=1)
    return pairs - [[0], [len(inside)]]


def _first_of_each_key(ours: np.ndarray, theirs: np.ndarray, keys: np.ndarray) -> np.ndarray:
    ours_ids, theirs_ids = (keys[side] * len(keys) + places(keys[side]) for side in (ours, theirs))
    _, left, right = np.intersect1d(ours_ids, theirs_ids, return_indices=True)
    return np.stack([ours[left], theirs[right]])


@dataclass(frozen=True, eq=False)
class Persons:
    """Persons in random order, each with their rows in the order of the data."""

    rows: list[np.ndarray]
    first: np.ndarray
    commonest_class: np.ndarray

    @staticmethod
    def of(dataset: Dataset, rows: np.ndarray, stream: np.random.Generator) -> "Persons":
        rows = rows[np.lexsort((rows, dataset.unit[rows]))]
        cuts = np.flatnonzero(np.diff(dataset.unit[rows])) + 1
        groups = np.split(rows, cuts) if len(rows) else []
        groups = [groups[index] for index in stream.permutation(len(groups))]
        labels = _classes(dataset)
        classes = [np.bincount(labels[group]).argmax() for group in groups]
        firsts = [group[0] for group in groups]
        return Persons(groups, np.array(firsts, dtype=np.int64), np.array(classes, dtype=np.int64))


def _classes(dataset: Dataset) -> np.ndarray:
    """What two persons have to share. Only classes can decide how persons are dealt, and matching
    on other strata would leave few pairs where each person's outcome hardly varies."""
    return dataset.strata if dataset.task.has_classes else np.zeros_like(dataset.strata)


def paired_persons(
    dataset: Dataset, profile: np.ndarray, inside: Persons, outside: Persons, held: np.ndarray
) -> list[np.ndarray]:
    """For each pair of persons, their rows (2 × records): as many of each class as both have.

    The persons are matched on all the rows that the client could have been dealt, and only
    then cut to `held`, since which of them it got may depend on what they are.
    """
    firsts = np.concatenate([inside.first, outside.first])
    keys = joint(np.append(inside.commonest_class, outside.commonest_class), profile[firsts])
    ours, theirs = paired(dataset, inside.first, outside.first, keys)
    kinds = keys[ours]
    if dataset.encoding_group is not None:
        tested = np.isin(outside.first[theirs], dataset.test_rows)
        kinds = joint(kinds, tested, tested * dataset.encoding_group[inside.first[ours]])
    # Pairing persons of like size loses the fewest records.
    ours, theirs = (
        chosen[np.lexsort(([len(side.rows[each]) for each in chosen], kinds))]
        for side, chosen in ((inside, ours), (outside, theirs))
    )
    is_held = np.zeros(len(dataset.records), dtype=bool)
    is_held[held] = True
    pairs, labels = [], _classes(dataset)
    for one, other in zip(ours, theirs, strict=True):
        member = inside.rows[one][is_held[inside.rows[one]]]
        rows = np.concatenate([member, outside.rows[other]])
        sides = np.split(np.arange(len(rows)), [len(member)])
        pairs.append(rows[_first_of_each_key(sides[0], sides[1], labels[rows])])
    return [pair for pair in pairs if pair.size]


def in_proportion(
    inside: np.ndarray, outside: np.ndarray, stream: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """From two lists of keys in random order, mark entries so that both sides have the same mix.

    Nearly all of `inside` whose key occurs outside are kept, and as many of `outside` as fit.
    """
    keys = joint(np.concatenate([inside, outside]))
    inside, outside = np.split(keys, [len(inside)])
    ours, theirs = (np.bincount(side, minlength=len(keys)) for side in (inside, outside))
    shared = (ours > 0) & (theirs > 0)
    if not shared.any():
        return np.zeros(len(inside), dtype=bool), np.zeros(len(outside), dtype=bool)
    enough = (1 - _MOST_LEFT_OUT) * ours[shared].sum()
    ratio = next(
        ratio
        for ratio in np.unique(theirs[shared] / ours[shared])[::-1]
        if np.minimum(ours[shared], theirs[shared] / ratio).sum() >= enough
    )
    # Rounding at random keeps the mix right on average where a key has few entries.
    wanted = np.floor(np.stack([theirs / ratio, ours * ratio]) + stream.random(len(keys)))
    return places(inside) < wanted[0, inside], places(outside) < wanted[1, outside]
