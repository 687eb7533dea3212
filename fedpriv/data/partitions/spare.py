"""How many training rows to hold back, and which members each spare row can be compared with."""

import numpy as np

from fedpriv.data.copies import with_copy_profile
from fedpriv.data.dataset import Dataset, Dealing
from fedpriv.data.encoding_groups import NO_GROUP
from fedpriv.data.grouping import by_contents, joint, places


def usable_test_rows(dataset: Dataset) -> np.ndarray:
    """The test rows that can be non-members: those that have a training row to be paired with."""
    rows = dataset.random_test_rows
    if dataset.encoding_group is None or not len(rows):
        return rows
    owner = np.zeros_like(dataset.strata) if dataset.owner is None else dataset.owner
    keys = joint(dataset.encoding_group, dataset.strata, owner)
    partners = np.bincount(keys[dataset.train_rows], minlength=keys.max() + 1)
    tested = keys[rows]
    return rows[places(tested) < partners[tested]]


def describe_dealing(
    dataset: Dataset, pile: np.ndarray, hands: list[np.ndarray], spare: np.ndarray
) -> Dealing:
    """`pile` is each row's, as in `Dealing`; `spare` is in random order."""
    profile = pile + 1
    if (person := dataset.person) is not None:
        rows = np.concatenate([dataset.train_rows, spare])
        rows = rows[pile[rows] >= 0]
        rows = rows[np.unique(joint(person[rows], pile[rows]), return_index=True)[1]]
        profile = by_contents(person[rows], pile[rows], person.max() + 1)[person]
    profile = with_copy_profile(dataset, profile, pile)
    return Dealing(pile=pile, profile=profile, share=_shares(dataset, profile, hands, spare))


def _shares(
    dataset: Dataset, profile: np.ndarray, hands: list[np.ndarray], spare: np.ndarray
) -> np.ndarray:
    """Share the spare rows, or persons, among the clients that hold their like, in proportion."""
    unit = dataset.unit
    held = np.concatenate(hands)
    holder = np.repeat(np.arange(len(hands)), [len(hand) for hand in hands])
    once = np.sort(np.unique(joint(holder, unit[held]), return_index=True)[1])
    held, holder = held[once], holder[once]
    spare = one_row_each(spare, unit)
    keys = joint(profile, dataset.strata) if dataset.person is None else profile
    parts = [(spare, keys)]
    if (group := dataset.encoding_group) is not None:
        tested = np.isin(spare, dataset.test_rows)
        usable = tested & (group[spare] != NO_GROUP)
        parts = [(spare[~tested], keys), (spare[usable], joint(keys, group))]
    share = np.full(unit.max() + 1, -1)
    for rows, key in parts:
        order = np.argsort(key[held], kind="stable")
        first, last = (key[held][order].searchsorted(key[rows], side) for side in ("left", "right"))
        position = (places(key[rows]) + 0.5) / np.bincount(key[rows])[key[rows]]
        chosen = first + (position * (last - first)).astype(np.int64)
        share[unit[rows[last > first]]] = holder[order][chosen[last > first]]
    return share[unit]


def one_row_each(rows: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """Each unit's lowest row. Shuffled rows give shuffled units, with no lead for the large."""
    ascending = np.argsort(rows)
    return rows[np.sort(ascending[np.unique(unit[rows[ascending]], return_index=True)[1]])]
