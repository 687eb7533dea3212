"""Keep the copies of a text from standing on both sides of the test split, or of a game.

The clients train on every copy that they are dealt, as they would in deployment. Only test
records and the judge's candidates are chosen with copies in mind.
"""

import numpy as np

from fedpriv.data.dataset import Dataset
from fedpriv.data.grouping import by_contents, joint

_MOST_COPIES_IN_TEST = 10
"""A commoner text, such as "okay.", is always trained on. As a test text, it would take a large
share of the records out of training on some seeds and not on others."""


def with_copies_together(is_test: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Put each text's copies on the side of the split to which the first of them fell."""
    _, first, text, copies = np.unique(
        group, return_index=True, return_inverse=True, return_counts=True
    )
    return np.asarray((is_test[first] & (copies <= _MOST_COPIES_IN_TEST))[text])


def playable(dataset: Dataset, hands: list[np.ndarray], spare: np.ndarray) -> np.ndarray | None:
    """As `Dealing.playable`. The hands and the spare rows are each in random order."""
    if (group := dataset.text_group) is None:
        return None
    if dataset.person is None:
        # A held copy comes first, so no text that is trained on is a non-member.
        rows = np.concatenate([*hands, spare])
    else:
        # Persons are compared whole, so the choice must not depend on who was dealt.
        persons = np.bincount(group[np.unique(joint(group, dataset.person), return_index=True)[1]])
        rows = np.union1d(dataset.train_rows, dataset.test_rows)
        rows = rows[persons[group[rows]] == 1]
    is_playable = np.zeros(len(group), dtype=bool)
    is_playable[rows[np.unique(group[rows], return_index=True)[1]]] = True
    return is_playable


def with_copy_profile(dataset: Dataset, profile: np.ndarray, pile: np.ndarray) -> np.ndarray:
    """A text with more copies is likelier to be trained on, and is often easier to predict.

    So texts are compared only if they have as many copies in the same piles and strata.
    """
    if (group := dataset.text_group) is None or dataset.person is not None:
        return profile
    places = joint(pile, dataset.strata)
    return joint(profile, by_contents(group, places, group.max() + 1)[group])
