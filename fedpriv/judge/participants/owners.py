"""Candidate owners for an attack to choose among, each shown by records that nobody trained on.

All show equally many records and stand in random order, so neither a count nor a position
tells who they are. An owner who did not take part shows only records that it would have had to
spare as a client.
"""

from dataclasses import dataclass

import numpy as np

from fedpriv.errors import InputError
from fedpriv.judge.case import Case
from fedpriv.judge.pairing import in_proportion
from fedpriv.judge.spare_rows import REMEDY
from fedpriv.records import Records

HELD_BACK = 1 / 3
"""The share of each owner's records that the attacker is to know, where the scenario allows."""
_MOST_CLIENTS = 2000  # an attack weighs every pair of a sender and an owner


@dataclass(frozen=True, kw_only=True, eq=False)
class OwnerCandidates:
    case: Case
    owners: np.ndarray
    clients: np.ndarray
    """Each owner's client number, or -1 for one who did not take part."""
    rows: np.ndarray
    """Owners × records."""
    notes: tuple[str, ...]

    @property
    def names(self) -> list[str]:
        return [self.case.dataset.owner_names[owner] for owner in self.owners]

    def records(self) -> tuple[Records, ...]:
        return tuple(self.case.dataset.records.take(rows) for rows in self.rows)

    def label_matched(self) -> tuple[Records, ...]:
        """The control: each owner is shown by other people's records with the same labels."""
        records, stream = self.case.dataset.records, self.case.streams.numpy("stand-ins")
        rows = self.rows.flatten()
        labels = self.case.dataset.strata[rows]
        rows[np.argsort(labels)] = rows[np.lexsort((stream.random(len(rows)), labels))]
        return tuple(records.take(each) for each in rows.reshape(self.rows.shape))


def draw_owners(case: Case, *, known_records: int, outsiders: int = 0) -> OwnerCandidates:
    """Every honest client, and up to `outsiders` owners who did not take part."""
    split, owner = case.split, case.dataset.owner
    if split.owners is None or owner is None:
        raise InputError(
            "asks about owners, but no client is one. Set partition.kind: by_owner on data that "
            "has owners (data.owner names a table's column), or use property, which needs none."
        )
    stream = case.streams.numpy("lineup")
    spare = stream.permutation(split.spare[owner[split.spare] >= 0])
    if outsiders and split.left_out is not None:
        unit = case.dataset.unit
        spare = spare[~np.isin(unit[spare], unit[split.left_out.rows])]
        if (text := case.dataset.text_group) is not None:
            spare = spare[~np.isin(text[spare], text[split.left_out.rows])]
    unseen_count = np.bincount(owner[spare], minlength=len(case.dataset.owner_names))
    unseen_of = np.split(
        spare[np.argsort(owner[spare], kind="stable")], np.cumsum(unseen_count)[:-1]
    )
    client_of = np.full(len(unseen_count), -1)
    client_of[list(split.owners)] = np.arange(len(split.owners))

    others = np.flatnonzero((client_of >= 0) & ~np.isin(client_of, case.setting.attackers))
    inside = others[unseen_count[others] > 0]
    if len(inside) < 2:
        raise InputError(
            f"needs unseen records of at least 2 owners who take part, and has them of "
            f"{len(inside)}. " + (REMEDY if len(others) > 1 else "Use more honest clients.")
        )
    missing = len(others) - len(inside)
    inside = stream.permutation(inside)[:_MOST_CLIENTS]
    outside = np.empty(0, dtype=np.int64)
    unmatched = 0
    if outsiders and split.left_out is not None:
        # Larger owners are likelier to be clients, so both sides get the same mix of sizes.
        outside = stream.permutation(np.flatnonzero((client_of < 0) & (unseen_count > 0)))
        size_class = split.left_out.size_class
        ours, theirs = in_proportion(size_class[inside], size_class[outside], stream)
        outside = outside[theirs][:outsiders]
        if len(outside):
            inside, unmatched = inside[ours], int(np.sum(~ours))

    owners = stream.permutation(np.concatenate([inside, outside]))
    shown = min(known_records, int(np.quantile(unseen_count[owners], 0.25, method="lower")))
    own = [unseen_of[each][: min(shown, unseen_count[each])] for each in owners]
    rows = [np.append(each, stream.choice(spare, shown - len(each))) for each in own]
    notes = [f"The attacker is given {shown:,} records of each owner that nobody trained on."]
    if short := sum(len(each) < shown for each in own):
        notes[0] += f" For {short:,} owners with fewer, records drawn from all make up the number."
    if len(others) - missing > _MOST_CLIENTS:
        notes.append(f"A random {_MOST_CLIENTS:,} of the clients were tested.")
    if unmatched:
        notes.append(f"{unmatched:,} clients were not tested, for lack of outsiders of their size.")
    if missing:
        notes.append(f"{missing:,} clients have no unseen records, and were not tested.")
    return OwnerCandidates(
        case=case, owners=owners, clients=client_of[owners], rows=np.stack(rows), notes=tuple(notes)
    )
