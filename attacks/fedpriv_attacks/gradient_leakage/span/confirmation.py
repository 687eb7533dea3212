"""The second, stricter test of the prefixes that seem to fit, on a wide layer deeper down."""

import math
from collections.abc import Container, Sequence

import torch
from torch import Tensor

from fedpriv_attacks.gradient_leakage.span.gradient import Gradient, Span
from fedpriv_attacks.gradient_leakage.span.transformer import Probe
from fedpriv_attacks.gradient_leakage.span.tree import Text, Tree

_CONFIRMED = 2.2
"""By how much the new part of an input that occurs fits better than by chance, at least."""
_PLAUSIBLE = 0.5
"""The same for one that is favoured on other grounds."""
_LEAST_NEW = 1e-8
"""The share of an input below which it only repeats those found. With rotary positions, a text's
first token followed by itself does that, whether or not it occurs."""
_BEYOND_RIVALRY = 6.0
"""An extension that fits so well stays, however well its rivals do."""


def inputs_of(gradient: Gradient, probe: Probe, tree: Tree) -> Tensor:
    """The probe's input at the last token of each prefix."""
    passes = gradient.model.in_parts([probe], tree.tokens[None], tree.positions, tree.sees)
    return next(passes)[0][0]


class Confirmation:
    """The right token after a similar prefix, or a similar token, also fits fairly well. But what
    sets its input apart from those of the real prefixes lies outside the span."""

    def __init__(
        self, gradient: Gradient, probe: Probe, span: Span, known: Tensor, *, is_first: bool
    ) -> None:
        """`known` has the inputs of the prefixes found so far. The first search knows too few of
        them to judge what is new, so it also keeps whatever fits as well as they do."""
        self._gradient, self._probe, self._span, self._is_first = gradient, probe, span, is_first
        self._explained = torch.linalg.qr((known / span.scale).T).Q.T
        self._misfits: list[float] = []

    def of(
        self, extensions: dict[Text, float], favoured: Container[Text] = ()
    ) -> dict[Text, float]:
        """Those that occur, in their order. If not even a first token does, the test is too strict
        for this update. After several steps, it is so for all but the first step's texts."""
        texts: Sequence[Text] = list(extensions)
        inputs = inputs_of(self._gradient, self._probe, Tree.leading_to(texts))[-len(texts) :]
        misfits, kept = self._span.misfit(inputs), set()
        for at in sorted(range(len(texts)), key=lambda i: (texts[i] not in favoured, misfits[i])):
            margin = _PLAUSIBLE if texts[at] in favoured else _CONFIRMED
            if self._occurs(inputs[at] / self._span.scale, float(misfits[at]), margin):
                kept.add(texts[at])
        if self._is_first and (self._gradient.steps > 1 or not self._misfits):
            kept |= _unrivalled(extensions)
        return {text: fit for text, fit in extensions.items() if text in kept}

    def _occurs(self, scaled: Tensor, misfit: float, margin: float) -> bool:
        new = scaled / scaled.norm()
        for _ in range(2):  # once leaves too much of the old directions in float32
            new = new - self._explained @ new @ self._explained
        width, rank = self._span.basis.shape
        outside = max(width - rank, 1) / max(width - len(self._explained), 1)
        if (share := float(new @ new)) < _LEAST_NEW:
            return False
        most = math.log(share * min(outside, 1)) - margin
        if self._is_first and self._misfits:
            most = max(most, sorted(self._misfits)[len(self._misfits) // 2])
        if misfit > most:
            return False
        self._explained = torch.cat([self._explained, new[None] / new.norm()])
        self._misfits.append(misfit)
        return True


def _unrivalled(extensions: dict[Text, float]) -> set[Text]:
    """Those with no rival, for their prefix or for their token, that fits far better."""
    best: dict[Text | int, float] = {}
    for text, fit in extensions.items():
        for key in (text[:-1], text[-1]):
            best[key] = max(fit, best.get(key, fit))
    return {
        text
        for text, fit in extensions.items()
        if fit >= min(max(best[text[:-1]], best[text[-1]]), _BEYOND_RIVALRY) - 0.5
    }
