"""Grow the texts of a causal model from the left, keeping the prefixes that pass the span test."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from fedpriv_attacks.gradient_leakage.span.assignment import assign
from fedpriv_attacks.gradient_leakage.span.gradient import Gradient
from fedpriv_attacks.gradient_leakage.span.placement import Placement
from fedpriv_attacks.gradient_leakage.span.transformer import Probe
from fedpriv_attacks.gradient_leakage.span.tree import Text, Tree

_DECOYS = 8
_CANDIDATES_AT_ONCE = 256
_CLEAR = 2.0
"""By how much an extension that occurs fits better than one with a random token, at least."""
_CONFIRMED = 2.2
"""The same for the part of its input that the prefixes found so far do not explain."""
_SHORTLIST = 2
"""For each text."""
_SECOND_CHILD = 0.15
_PATIENCE = 4


def grow(gradient: Gradient, placement: Placement, count: int) -> dict[Text, float]:
    """Every prefix of up to `count` texts, after its own prefixes, with how well its worst token
    fits: by how much its misfit is below that of a wrong token."""
    is_placed = any(len(each) for each in placement.certain)
    wide = _wide_probes(gradient)
    probes = wide[:4][-3:] if is_placed else gradient.context_probes[:1]
    is_exact = gradient.span(probes[0]).is_exact
    confirmation = _Confirmation(gradient, wide[:3][-1])
    root = tuple(gradient.model.before)
    found = {root[:size]: math.inf for size in range(1, len(root) + 1)}
    alive, failures = [root], 0
    for at in range(len(root), len(placement.possible)):
        candidates = placement.possible[at]
        if not alive or not len(candidates) or gradient.is_exhausted:
            break
        fit = _fits(gradient, probes, alive, candidates)
        if is_placed:
            chosen = _by_assignment(fit, torch.isin(candidates, placement.certain[at]))
        else:
            chosen = fit > _CLEAR
        is_blurred = not is_placed and not (is_exact and chosen.any())
        if is_blurred and (not is_exact or at == len(root) or failures):
            failures += not chosen.any()
            chosen = _best_guesses(fit) & (failures <= _PATIENCE)
        pairs = chosen.nonzero()[fit[chosen].argsort(descending=True, stable=True)]
        longer = {
            (*alive[row], int(candidates[column])): float(fit[row, column])
            for row, column in pairs[: _SHORTLIST * count].tolist()
        }
        if longer and not is_placed and not is_blurred:
            longer = confirmation.of(longer)
        alive = list(longer)[:count]
        found |= {text: min(longer[text], found.get(text[:-1], math.inf)) for text in alive}
    return found


def _wide_probes(gradient: Gradient) -> list[Probe]:
    """Those inside the blocks' MLPs tell similar prefixes apart best, even through dropout."""
    widest = max(probe.width for probe in gradient.context_probes)
    return [probe for probe in gradient.context_probes if probe.width == widest]


class _Confirmation:
    """The right token after a similar prefix, or a similar token, also fits fairly well. But what
    sets its input apart from those of the real prefixes lies outside the span."""

    def __init__(self, gradient: Gradient, probe: Probe) -> None:
        self._gradient, self._probe = gradient, probe
        self._explained = torch.empty(0, probe.width)
        self._misfits: list[float] = []

    def of(self, extensions: dict[Text, float]) -> dict[Text, float]:
        """Those that occur, in their order. If not even a first token does, the test is too strict
        for this update. After several steps, it is so for all but the first step's texts."""
        texts, tree = list(extensions), Tree.leading_to(list(extensions))
        passes = self._gradient.model.in_parts(
            [self._probe], tree.tokens[None], tree.positions, tree.sees
        )
        inputs, span = next(passes)[0][0, -len(texts) :], self._gradient.span(self._probe)
        misfits, kept = span.misfit(inputs), set()
        for at in misfits.argsort(stable=True).tolist():
            if self._occurs(inputs[at] / span.scale, float(misfits[at]), span.basis.shape[1]):
                kept.add(texts[at])
        if self._gradient.steps > 1 or not self._misfits:
            kept |= _unrivalled(extensions)
        return {text: fit for text, fit in extensions.items() if text in kept}

    def _occurs(self, scaled: Tensor, misfit: float, rank: int) -> bool:
        new = scaled / scaled.norm()
        for _ in range(2):  # once leaves too much of the old directions in float32
            new = new - self._explained @ new @ self._explained
        width = self._probe.width
        outside = max(width - rank, 1) / max(width - len(self._explained), 1)
        by_chance = math.log(max(float(new @ new), 1e-12) * min(outside, 1))
        usual = sorted(self._misfits)[len(self._misfits) // 2] if self._misfits else -math.inf
        if misfit > max(by_chance - _CONFIRMED, usual):
            return False
        self._explained = torch.cat([self._explained, new[None] / new.norm().clamp(min=1e-12)])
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
        if fit >= min(max(best[text[:-1]], best[text[-1]]), 3 * _CLEAR) - 0.5
    }


def _fits(
    gradient: Gradient, probes: Sequence[Probe], prefixes: list[Text], candidates: Tensor
) -> Tensor:
    """Prefixes × candidates. A prefix is run once for many candidates, which each see only it."""
    model, size = gradient.model, len(prefixes[0])
    decoys = torch.randint(model.vocabulary, (_DECOYS,), generator=gradient.stream)
    starts, columns = torch.tensor(prefixes, dtype=torch.int64).view(len(prefixes), size), []
    for part in torch.cat([decoys, candidates]).split(_CANDIDATES_AT_ONCE):
        rows = torch.cat([starts, part.expand(len(starts), -1)], dim=1)
        index = torch.arange(rows.shape[1])
        sees = (index[:, None] == index) | ((index[:, None] > index) & (index < size))
        passes = model.in_parts(probes, rows, index.clamp(max=size), sees)
        columns.append(
            torch.cat([gradient.misfit(probes, [x[:, size:] for x in each]) for each in passes])
        )
    misfit = torch.cat(columns, dim=1)
    return misfit[:, :_DECOYS].median() - misfit[:, _DECOYS:]


def _by_assignment(fit: Tensor, is_certain: Tensor) -> Tensor:
    """Give each certain token a prefix. A prefix that is left over takes any that fits as well."""
    chosen = torch.zeros_like(fit, dtype=torch.bool)
    columns = is_certain.nonzero()[:, 0]
    if len(columns):
        chosen[assign(fit[:, columns].T, _SECOND_CHILD), columns] = True
    least = fit[chosen].median() - 0.5 if len(columns) else fit.max() - 0.1
    is_left = ~chosen.any(1, keepdim=True) | ~chosen.any(0)
    is_best = (fit == fit.max(1, keepdim=True).values) | (fit == fit.max(0).values)
    return chosen | (is_left & is_best & (fit > least))


def _best_guesses(fit: Tensor) -> Tensor:
    """Where nothing fits clearly, as under noise: each token after the prefix that it fits best."""
    return fit == fit.max(0).values
