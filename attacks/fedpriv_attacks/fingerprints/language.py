"""Match the updates of a language model to the gradients of known texts.

Most of either is what all of the texts ask of the base model, such as to write speech. That is the
groups' mean gradient, and it is projected out.
"""

from collections.abc import Sequence

import numpy as np
import torch

from fedpriv.threat import Records, View
from fedpriv_attacks.fingerprints.gradients import GradientProbe
from fedpriv_attacks.fingerprints.watching import Window, summed
from fedpriv_attacks.folding import Folding

_ROUNDING = 1e-5
_TINY = 1e-30


def styles_of_texts(
    view: View, window: Window, groups: Sequence[Records]
) -> tuple[np.ndarray, np.ndarray]:
    """The cosines of each source's updates (rows) with each group, and those among the groups."""
    probe = GradientProbe(view)
    folded = Folding(view.network.size, view.streams.numpy("folding"))
    seen = torch.stack([summed(uploads) for uploads in window.updates.values()])
    seen /= seen.abs().max().clamp(min=_TINY)
    known, columns = torch.empty(len(groups), folded.width), []
    for number, group in enumerate(groups):
        descent = probe.descent(window.weights, group)
        known[number] = folded(descent)
        columns.append(seen @ descent)
    products = torch.stack(columns, dim=1).double().numpy()
    gram = (known @ known.T).double().numpy()

    mean_square = max(gram.mean(), _TINY)
    known_along, seen_along = gram.mean(axis=1), products.mean(axis=1)
    own = _inverse_lengths(gram.diagonal(), known_along**2 / mean_square)
    theirs = _inverse_lengths(seen.square().sum(dim=1).numpy(), seen_along**2 / mean_square)
    products = products - np.outer(seen_along, known_along) / mean_square
    gram = gram - np.outer(known_along, known_along) / mean_square
    return products * np.outer(theirs, own), gram * np.outer(own, own)


def _inverse_lengths(squares: np.ndarray, removed: np.ndarray) -> np.ndarray:
    """Of what is left of each vector, or 0 where that is only rounding error."""
    left = squares - removed
    return np.where(left > _ROUNDING * squares, 1 / np.sqrt(left.clip(min=_TINY)), 0)
