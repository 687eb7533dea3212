"""The proved curve for members that may be trained on several times, as repeated texts are.

A record's guarantee covers one copy. A game asks about all of a text's copies at once, since no
copy of a non-member is trained on.
"""

from functools import cache

import numpy as np

from fedpriv.accounting import Ledger, TradeOff
from fedpriv.judge.case import Case


def unit_of(case: Case) -> str:
    """What is counted, and whose guarantee bounds the attack."""
    return "record" if case.dataset.person is None else "person"


def members_curve(case: Case, ledger: Ledger, members: np.ndarray) -> TradeOff | None:
    """The limit on telling these rows from unseen ones. None without a guarantee.

    A person's guarantee covers that person's copies, and texts that persons share are in no game.
    """
    unit, observer = unit_of(case), case.setting.observer
    curve = ledger.curve(unit, observer)
    if curve is None or unit == "person" or case.dataset.text_group is None:
        return curve
    copies, holders = copies_and_holders(case, members)
    if (copies <= 1).all():
        return curve
    whole = ledger.curve("participant", observer)
    group = cache(TradeOff.for_group)

    def deltas(count: int, clients: int) -> np.ndarray:
        limits = [group(curve, count).deltas]
        if whole is not None:
            # A client's data change by one step that removes it, and one that adds it back.
            limits.append(group(whole, 2 * clients).deltas)
        return np.asarray(np.min(limits, axis=0))

    kinds, counts = np.unique([copies, holders], axis=1, return_counts=True)
    # Even if the attacker knows each text's kind, a mixture's δ is the mean of its parts'.
    mixed = np.average([deltas(*kind) for kind in kinds.T.tolist()], axis=0, weights=counts)
    return TradeOff.worst([mixed])


def copies_note(case: Case, members: np.ndarray) -> str | None:
    """Why a bound is weaker than the record's ε suggests."""
    if unit_of(case) == "person" or case.dataset.text_group is None:
        return None
    copies, _ = copies_and_holders(case, members)
    if not (repeated := int((copies > 1).sum())):
        return None
    return (
        f"Texts that are trained on more than once make up {repeated:,} of the {len(members):,} "
        f"members, with up to {copies.max():,} copies. A record's ε covers one copy, so the bound "
        "allows for the others."
    )


def copies_and_holders(case: Case, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each member, how many copies of it are trained on, and by how many clients."""
    group = case.dataset.text_group
    assert group is not None
    hands = [group[rows] for rows in case.split.rows]
    copies, holders = (
        np.bincount(np.concatenate(texts), minlength=group.max() + 1)[group[members]]
        for texts in (hands, [np.unique(hand) for hand in hands])
    )
    return copies, holders
