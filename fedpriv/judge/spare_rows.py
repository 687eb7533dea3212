"""Draw non-members and auxiliary records from the rows that no client trains on."""

import numpy as np

from fedpriv.errors import InputError
from fedpriv.judge.case import Case

REMEDY = "Lower partition.records_per_client, or leave it out so that records are held back."


class SpareRows:
    """One game's spare rows. No row is drawn twice, and no person serves in two draws."""

    def __init__(self, case: Case) -> None:
        self._case = case
        self._left = case.streams.numpy("pool").permutation(case.split.spare)

    @property
    def left(self) -> np.ndarray:
        """The rows not yet drawn, in random order."""
        return self._left

    def like(self, client: int) -> np.ndarray:
        """The rows left from the client's own source: its owner or site, or else all."""
        owners, owner = self._case.split.owners, self._case.dataset.owner
        if owners is None or owner is None:
            return self._left
        return self._left[owner[self._left] == owners[client]]

    def take(self, rows: np.ndarray) -> np.ndarray:
        """Mark these rows as drawn, and return them."""
        person = self._case.dataset.person
        if person is None:
            self._left = self._left[~np.isin(self._left, rows)]
        else:
            self._left = self._left[~np.isin(person[self._left], person[rows])]
        return rows

    def matched(self, client: int, *, most: int, least: int) -> tuple[np.ndarray, np.ndarray]:
        """Equally many members and non-members of each class, from the client's own source.

        Row i of the two has the same class, so neither class nor source tells them apart.
        """
        labels = self._case.dataset.strata
        held = self._case.streams.numpy("members", client).permutation(
            self._case.split.rows[client]
        )
        unseen = self.like(client)
        members, others = [], []
        for label in np.unique(labels[held]):
            inside, outside = held[labels[held] == label], unseen[labels[unseen] == label]
            members.append(inside[: len(outside)])
            others.append(outside[: len(inside)])
        pairs = np.stack([np.concatenate(members), np.concatenate(others)])
        needed = min(least, len(held))
        if pairs.shape[1] < needed:
            raise InputError(
                f"needs {needed} unseen records of the same classes and source as those of client "
                f"{self._case.split.names[client]}, and {needed - pairs.shape[1]} are missing. "
                + REMEDY
            )
        kept = self._case.streams.numpy("pairs", client).permutation(pairs.shape[1])[:most]
        return pairs[0, kept], self.take(pairs[1, kept])

    def auxiliary(self, *, most: int, least: int = 0) -> np.ndarray:
        """Up to `most` of the rows that are left, of any class and source."""
        if len(self._left) < least:
            raise InputError(
                f"needs {least} auxiliary records, and {least - len(self._left)} are missing. "
                + REMEDY
            )
        return self.take(self._left[:most])
