"""Warn of what in a user's data would weaken a guarantee or mislead an attack."""

import numpy as np

from fedpriv.data.dataset import Dataset

_LARGE_VALUE = 100
_MOST_SHARED = 0.8
"""Where more of a site's people are at other sites too, each site may just count from 1."""


def cautions(dataset: Dataset, *, sites: bool) -> list[str]:
    found = (_duplicates(dataset), _shared_people(dataset, sites), _scale(dataset), _lone(dataset))
    return [warning for warning in found if warning]


def _duplicates(dataset: Dataset) -> str | None:
    if dataset.text_group is not None:
        return copied_texts(dataset)
    x, y = dataset.records.x, np.unique(dataset.records.y, axis=0, return_inverse=True)[1].ravel()
    keys = np.fromiter((hash(row.tobytes()) for row in x), np.int64, len(x)) ^ y
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    copies = np.flatnonzero(first[inverse] != np.arange(len(x)))
    if not len(copies):
        return None
    return (
        f"{len(copies):,} of {len(x):,} records duplicate an earlier one in features and label, "
        f"such as records {first[inverse[copies[0]]]} and {copies[0]} (from 0). The record-level "
        "ε covers one copy only, and a membership attack cannot tell copies apart."
    )


def copied_texts(dataset: Dataset) -> str | None:
    if dataset.text_group is None:
        return None
    trained = dataset.text_group[dataset.train_rows]
    if not (copies := len(trained) - len(np.unique(trained))):
        return None
    return (
        f"{copies:,} of {len(trained):,} training texts are copies of another, if letter case, "
        "spacing and punctuation are ignored. The record-level ε covers one copy only. No text is "
        "a non-member, or a test text, while a copy of it is trained on."
    )


def _shared_people(dataset: Dataset, sites: bool) -> str | None:
    if dataset.person is None or dataset.owner is None:
        return None
    owners = len(dataset.owner_names)
    pairs = np.unique(dataset.person * owners + dataset.owner)
    places = np.bincount(pairs // owners)
    if places.max() < 2:
        return None
    hint = ""
    shared = np.bincount(pairs % owners, places[pairs // owners] > 1)
    if (shared > _MOST_SHARED * np.bincount(pairs % owners)).any():
        hint = " If equal numbers at two sites are different people, set data.local_persons."
    return (
        f"{(places > 1).sum():,} people appear at several {'sites' if sites else 'owners'} (up to "
        f"{places.max()}). Their ε adds up over the clients that hold them, and a "
        f"participant-level guarantee covers only one of those.{hint}"
    )


def _scale(dataset: Dataset) -> str | None:
    if dataset.is_image or dataset.columns or dataset.texts:
        return None
    low, high = dataset.records.x.min(), dataset.records.x.max()
    if len(dataset.input_shape) == 3:
        return (
            f"The features run from {low:g} to {high:g}, so they are not treated as images. "
            "For pictures in reports, give pixels in [0, 1], and normalise inside the model."
        )
    if max(-low, high) > _LARGE_VALUE:
        return (
            f"The features run from {low:g} to {high:g}, and arrays are used as they are. "
            "Training may fail unless you scale them, by constants that you can publish."
        )
    return None


def _lone(dataset: Dataset) -> str | None:
    if not dataset.task.has_classes:
        return None
    counts = np.bincount(dataset.records.y, minlength=len(dataset.class_names))
    if not (lone := int((counts == 1).sum())):
        return None
    return (
        f"{lone:,} of {len(counts):,} classes have a single record. The list of classes is "
        "treated as public, so check the labels for slips, and merge rare classes."
    )
