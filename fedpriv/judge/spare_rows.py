"""Draw non-members and auxiliary records from the rows that no client trains on."""

import numpy as np

from fedpriv.data.dataset import Dealing
from fedpriv.data.grouping import joint
from fedpriv.data.partitions.spare import one_row_each
from fedpriv.errors import InputError
from fedpriv.judge.case import Case
from fedpriv.judge.pairing import Persons, in_proportion, paired, paired_persons

REMEDY = "Lower partition.records_per_client, or leave it out so that records are held back."
_TABLE_REMEDY = (
    " Test rows that chose the table's encoding cannot serve, unless data.categories and "
    "data.ranges state it."
)
_TEXT_REMEDY = (
    " A text cannot serve while a copy of it is trained on. Test texts can, so it may help to "
    "remove copies, or to raise data.max_test_records."
)


class SpareRows:
    """One game's spare rows. No row is drawn twice, and no person serves in two draws.

    With `share=(index, count)`, the game is one of `count` on different victims whose results are
    pooled, and none of its non-members is another's.
    """

    def __init__(self, case: Case, share: tuple[int, int] | None = None) -> None:
        self._case, self._share = case, share
        self._left = case.streams.numpy("pool").permutation(case.split.spare)
        self._dealing = case.split.dealing or Dealing.from_one_pile(len(case.dataset.records))

    @property
    def left(self) -> np.ndarray:
        """The rows not yet drawn, in random order."""
        return self._left

    def take(self, rows: np.ndarray) -> np.ndarray:
        """Mark these rows as drawn, and return them."""
        unit = self._case.dataset.unit
        self._left = self._left[~np.isin(unit[self._left], unit[rows])]
        return rows

    def like(self, client: int) -> np.ndarray:
        """Rows that the client could as well have been dealt: the second half of `comparable`."""
        return self.comparable(client)[1]

    def comparable(self, client: int) -> tuple[np.ndarray, np.ndarray]:
        """Members, and non-members in the same mix, though not equally many.

        The members are nearly all of the client's rows that have a counterpart.
        """
        dataset, held = self._case.dataset, self._members(client)
        unseen, profile = self._dealable(client), self._dealing.profile
        options = [(unseen, profile)]
        if (group := dataset.encoding_group) is not None:
            held_back = unseen[~np.isin(unseen, dataset.test_rows)]
            options = [(held_back, profile), (unseen, joint(profile, group))]
        drawn = [self._in_proportion(held, rows, keys) for rows, keys in options]
        return max(drawn, key=lambda sides: len(sides[0]) ** 2 * len(sides[1]))

    def matched(self, client: int, *, most: int, least: int) -> tuple[np.ndarray, np.ndarray]:
        """Equally many members and non-members, which the dealing could have swapped.

        Row i of the two has the same class and source. Where there are persons, `least` counts
        persons, and none is cut short to keep within `most`.
        """
        draw = self._records if self._case.dataset.person is None else self._persons
        members, others = draw(client, most, least)
        return members, self.take(others)

    def auxiliary(self, *, most: int, least: int = 0) -> np.ndarray:
        """Up to `most` of the rows that are left, of any class and source."""
        if len(self._left) < least:
            raise InputError(
                f"needs {least} auxiliary records, and {least - len(self._left)} are missing. "
                + REMEDY
            )
        return self.take(self._left[:most])

    def _members(self, client: int) -> np.ndarray:
        return self._case.split.distinct(self._case.split.rows[client])

    def _records(self, client: int, most: int, least: int) -> np.ndarray:
        case = self._case
        held = case.streams.numpy("members", client).permutation(self._members(client))
        unseen = self._dealable(client)
        rows = np.concatenate([held, unseen])
        keys = joint(case.dataset.strata[rows], self._dealing.profile[rows])
        ours, theirs = paired(case.dataset, held, unseen, keys)
        self._require(client, len(ours), min(least, len(held)), "records")
        kept = case.streams.numpy("pairs", client).permutation(len(ours))[:most]
        return np.stack([held[ours[kept]], unseen[theirs[kept]]])

    def _persons(self, client: int, most: int, least: int) -> np.ndarray:
        dataset, held = self._case.dataset, self._members(client)
        stream, unit = self._case.streams.numpy("people", client), dataset.unit
        own = dataset.train_rows[np.isin(unit[dataset.train_rows], unit[held])]
        inside = Persons.of(
            dataset, self._in_piles_of(client, self._case.split.distinct(own)), stream
        )
        outside = Persons.of(dataset, self._dealable(client), stream)
        pairs = paired_persons(dataset, self._dealing.profile, inside, outside, held)
        needed = min(least, len(inside.rows))
        self._require(client, len(pairs), needed, "people")
        pairs = [pairs[index] for index in stream.permutation(len(pairs))]
        within = int(np.searchsorted(np.cumsum([0, *(pair.shape[1] for pair in pairs)]), most))
        return np.concatenate([np.empty((2, 0), np.int64), *pairs[: max(within, needed)]], axis=1)

    def _require(self, client: int, found: int, needed: int, what: str) -> None:
        if found < needed:
            group = self._case.dataset.text_group
            has_copies = group is not None and len(np.unique(group)) < len(group)
            raise InputError(
                f"needs {needed} unseen {what} of the same classes and source as those of client "
                f"{self._case.split.names[client]}, and {needed - found} are missing. {REMEDY}"
                + _TABLE_REMEDY * (self._case.dataset.encoding_group is not None)
                + _TEXT_REMEDY * has_copies
            )

    def _dealable(self, client: int) -> np.ndarray:
        """The rows left, within this game's share, of the piles that the client was dealt from."""
        rows, split = self._in_piles_of(client, self._left), self._case.split
        if self._share is None or self._share[1] == 1:
            return rows
        index, count = self._share
        if split.dealing and (split.owners is not None or 2 * count >= len(split.rows)):
            return rows[self._dealing.share[rows] == client]
        # Most clients are no victims here, and their shares would go unused.
        unit = self._case.dataset.unit
        return rows[np.isin(unit[rows], unit[one_row_each(split.spare, unit)[index::count]])]

    def _in_piles_of(self, client: int, rows: np.ndarray) -> np.ndarray:
        pile = self._dealing.pile
        return rows[np.isin(pile[rows], pile[self._case.split.rows[client]])]

    def _in_proportion(
        self, held: np.ndarray, unseen: np.ndarray, keys: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        unit, stream = self._case.dataset.unit, self._case.streams.numpy("proportion")
        ours, theirs = one_row_each(held, unit), one_row_each(unseen, unit)
        inside, outside = in_proportion(keys[ours], keys[theirs], stream)
        return (
            held[np.isin(unit[held], unit[ours[inside]])],
            unseen[np.isin(unit[unseen], unit[theirs[outside]])],
        )
