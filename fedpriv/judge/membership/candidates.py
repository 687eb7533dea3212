"""Members and non-members that nothing but membership tells apart."""

from dataclasses import dataclass

import numpy as np

from fedpriv.data.dataset import Dataset, Reserve
from fedpriv.judge.case import Case
from fedpriv.judge.spare_rows import SpareRows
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
    case: Case,
    *,
    most: int,
    auxiliary: int,
    least_auxiliary: int = 0,
    least: int | None = None,
    share: tuple[int, int] | None = None,
) -> Candidates:
    """Up to `most` members of the victim, as many non-members, and auxiliary rows apart.

    Raises InputError if there are fewer than `least` pairs of records, or of persons; by default
    a tenth of the victim's, from 2 to 50. With `least=0` there may be no candidate at all.
    With `share=(index, count)` this is one of `count` victims whose games are pooled, and no two
    get the same non-member. Auxiliary rows come from all that are spare.
    """
    victim = case.setting.victim
    assert victim is not None
    spare = SpareRows(case, share)
    if least is None:
        units = len(np.unique(case.dataset.unit[case.split.rows[victim]]))
        least = min(_LEAST, max(2, units // 10))
    # Where spare rows are short, the non-members get two thirds of them.
    room = len(spare.left) - min(auxiliary, len(spare.left) // 3)
    most = min(most, max(least, room))
    members, others = spare.matched(victim, most=most, least=least)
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
