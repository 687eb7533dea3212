"""Members and non-members that nothing but membership tells apart."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from fedpriv.data.dataset import Dataset, Reserve
from fedpriv.errors import InputError
from fedpriv.judge.case import Case
from fedpriv.judge.spare_rows import REMEDY, SpareRows
from fedpriv.scenario.schema import PartitionConfig

_ENOUGH = 2000
"""Non-members worth holding back: they give an AUC to ±0.02, and measure 0.1% FPR."""
_LEAST = 50
_OWNER_SHARE = 0.25


@dataclass(frozen=True, kw_only=True, eq=False)
class Candidates:
    """Rows in random order with the truth about each, and the attacker's auxiliary rows."""

    rows: np.ndarray
    member: np.ndarray
    auxiliary: np.ndarray


def reserve_for(
    dataset: Dataset, partition: PartitionConfig, *, most: int, auxiliary: int
) -> Reserve:
    """Enough non-members to match one client, without starving the federation."""
    total = len(dataset.train_rows)
    clients = partition.clients or len(partition.labels or ()) or 2
    # A victim with a few of the classes can use only those of the spare records.
    skew = {"by_label": clients, "dirichlet": 2}.get(partition.kind, 1)
    wanted = min(most, _ENOUGH, -(-total // clients)) * skew
    return Reserve(
        records=min(wanted, total // 4) + min(auxiliary, total // 8),
        share_of_each_owner=_OWNER_SHARE,
    )


def draw_candidates(
    case: Case, *, most: int, auxiliary: int, least_auxiliary: int = 0
) -> Candidates:
    """Up to `most` members of the victim, as many non-members, and auxiliary rows apart."""
    victim = case.setting.victim
    assert victim is not None
    spare = SpareRows(case)
    least = min(_LEAST, max(2, len(case.split.rows[victim]) // 10))
    # Where spare rows are short, the non-members get two thirds of them.
    room = len(spare.left) - min(auxiliary, len(spare.left) // 3)
    most = min(most, max(least, room))
    if case.dataset.person is None:
        members, others = spare.matched(victim, most=most, least=least)
    else:
        members, others = _matched_people(case, spare, victim, case.dataset.person, most)
    order = case.streams.numpy("candidates").permutation(2 * len(members))
    return Candidates(
        rows=np.concatenate([members, others])[order],
        member=order < len(members),
        auxiliary=spare.auxiliary(most=auxiliary, least=least_auxiliary),
    )


def people_of(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """Number the rows' persons from 0 as they first appear, which hides who they are."""
    if dataset.person is None:
        return np.arange(len(rows))
    _, first, person = np.unique(dataset.person[rows], return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[person]


def mean_by_person(people: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.bincount(people, weights=values) / np.bincount(people)


def _matched_people(
    case: Case, spare: SpareRows, victim: int, person: np.ndarray, most: int
) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of a member and a non-member person, cut to equally many records of each class."""
    labels = case.dataset.strata
    stream = case.streams.numpy("people", victim)
    unseen = spare.like(victim)
    unseen = unseen[~np.isin(person[unseen], person[np.concatenate(case.split.rows)])]
    inside, outside = (
        _people_by_class(rows, person, labels, stream) for rows in (case.split.rows[victim], unseen)
    )
    pairs: list[tuple[np.ndarray, np.ndarray]] = []
    for label, held in inside.items():
        count = min(len(held), len(outside[label]))
        # Pairing people of like size loses the fewest records.
        pairs += zip(
            sorted(held[:count], key=len), sorted(outside[label][:count], key=len), strict=True
        )
    held_people = sum(map(len, inside.values()))
    needed = min(_LEAST, max(2, held_people // 10), held_people)
    if len(pairs) < needed:
        raise InputError(
            f"needs {needed} unseen people of the same classes and source as those of client "
            f"{case.split.names[victim]}, and {needed - len(pairs)} are missing. " + REMEDY
        )
    members: list[int] = []
    others: list[int] = []
    for count, index in enumerate(stream.permutation(len(pairs))):
        if len(members) >= most and count >= needed:
            break
        one, other = pairs[index]
        for label in np.unique(labels[one]):
            ours, theirs = one[labels[one] == label], other[labels[other] == label]
            members.extend(ours[: len(theirs)])
            others.extend(theirs[: len(ours)])
    return np.array(members), spare.take(np.array(others))


def _people_by_class(
    rows: np.ndarray, person: np.ndarray, labels: np.ndarray, stream: np.random.Generator
) -> dict[int, list[np.ndarray]]:
    """Each person's rows under their commonest class, with the people in random order."""
    rows = rows[np.argsort(person[rows], kind="stable")]
    people = np.split(rows, np.flatnonzero(np.diff(person[rows])) + 1) if len(rows) else []
    grouped = defaultdict(list)
    for index in stream.permutation(len(people)):
        grouped[int(np.bincount(labels[people[index]]).argmax())].append(people[index])
    return grouped
