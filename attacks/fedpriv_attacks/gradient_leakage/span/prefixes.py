"""Grow the texts of a causal model from the left, keeping the prefixes that pass the span test."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from fedpriv_attacks.gradient_leakage.span.assignment import assign
from fedpriv_attacks.gradient_leakage.span.confirmation import Confirmation, inputs_of
from fedpriv_attacks.gradient_leakage.span.gradient import Gradient
from fedpriv_attacks.gradient_leakage.span.placement import Placement
from fedpriv_attacks.gradient_leakage.span.transformer import Probe
from fedpriv_attacks.gradient_leakage.span.tree import Text, Tree

_DECOYS = 8
_CANDIDATES_AT_ONCE = 256
_CLEAR = 2.0
"""By how much an extension that occurs fits better than one with a random token, at least."""
_SHORTLIST = 2
"""For each text."""
_SECOND_CHILD = 0.15
_PATIENCE = 4
_MOST_REPAIRS = 8
_NEEDED = 1.5
"""How much more of the update an input that occurs explains than one that only fits rounding."""

Prefixes = dict[Text, float]
"""Each after its own prefixes, with how well its worst token fits: by how much its misfit is below
that of a wrong token."""


def grow(gradient: Gradient, placement: Placement, count: int) -> Prefixes:
    """Every prefix of about `count` texts."""
    search = _Search(gradient, placement, count)
    found = search.from_the_left()
    can_repair = search.is_exact and not search.is_placed and gradient.steps == 1
    return search.repaired(found) if can_repair and found else found


class _Search:
    def __init__(self, gradient: Gradient, placement: Placement, count: int) -> None:
        self._gradient, self._placement, self._count = gradient, placement, count
        self.is_placed = any(len(each) for each in placement.certain)
        wide = _wide_probes(gradient)
        self._probes = wide[:4][-3:] if self.is_placed else gradient.context_probes[:1]
        self._deep = wide[:3][-1]
        self.is_exact = gradient.span(self._probes[0]).is_exact
        self._root = tuple(gradient.model.before)
        self._known_fits: dict[Text, Tensor] = {}

    def from_the_left(self) -> Prefixes:
        gradient, placement, root = self._gradient, self._placement, self._root
        found = {root[:size]: math.inf for size in range(1, len(root) + 1)}
        span, known = gradient.span(self._deep), self._inputs(found)
        confirmation = Confirmation(gradient, self._deep, span, known, is_first=True)
        alive, failures = [root], 0
        for at in range(len(root), len(placement.possible)):
            candidates = placement.possible[at]
            if not alive or not len(candidates) or gradient.is_exhausted:
                break
            fit, is_certain = self._fits(alive), torch.isin(candidates, placement.certain[at])
            chosen = _by_assignment(fit, is_certain) if self.is_placed else fit > _CLEAR
            is_blurred = not self.is_placed and not (self.is_exact and chosen.any())
            if is_blurred and (not self.is_exact or at == len(root) or failures):
                failures += not chosen.any()
                chosen = _best_guesses(fit) & (failures <= _PATIENCE)
            longer = self._shortlist(alive, fit, chosen, is_certain.expand_as(fit), _SHORTLIST)
            if longer and not self.is_placed and not is_blurred:
                longer = confirmation.of(longer)
            alive = list(longer)[: self._count]
            found |= {text: min(longer[text], found.get(text[:-1], math.inf)) for text in alive}
        return found

    def repaired(self, found: Prefixes) -> Prefixes:
        """Rounding hides the weakest directions of a span that is nearly full, so the first search
        goes astray in places. With the inputs found so far taken out of the update, what is left
        has few directions, which stand well above the rounding."""
        gradient = self._gradient
        for _ in range(_MOST_REPAIRS):
            found, known = self._needed(found)
            if gradient.is_exhausted or (span := gradient.span_beside(self._deep, known)) is None:
                return found
            more = self._extended(
                found, Confirmation(gradient, self._deep, span, known, is_first=False)
            )
            if len(more) == len(found):
                return found
            found = more
        return self._needed(found)[0]

    def _needed(self, found: Prefixes) -> tuple[Prefixes, Tensor]:
        """Without the branches that the update does not need; and the inputs of those left."""
        inputs = self._inputs(found)
        needs = self._gradient.needs(self._deep, inputs).tolist()
        ends = [self._root, *(t for t, need in zip(found, needs, strict=True) if need > _NEEDED)]
        kept = {text[:size] for text in ends for size in range(1, len(text) + 1)}
        is_kept = torch.tensor([text in kept for text in found], dtype=torch.bool)
        return {text: fit for text, fit in found.items() if text in kept}, inputs[is_kept]

    def _extended(self, known: Prefixes, confirmation: Confirmation) -> Prefixes:
        found = dict(known)
        for at in range(len(self._root), len(self._placement.possible)):
            alive = [text for text in dict.fromkeys([self._root, *found]) if len(text) == at]
            if not alive or self._gradient.is_exhausted:
                break
            fit, candidates = self._fits(alive), self._placement.possible[at].tolist()
            is_new = torch.tensor([[(*t, each) not in found for each in candidates] for t in alive])
            # Where a text seems to end, its next token may only be faint. That is tried first, as
            # is each prefix's best token, however many wrong ones of others fit better.
            is_faint = is_new.all(1, keepdim=True) & (fit > _CLEAR / 2)
            is_best = fit == fit.max(1, keepdim=True).values
            chosen, priority = is_faint | (is_new & (fit > _CLEAR)), 2 * is_best + is_faint
            if longer := self._shortlist(alive, fit, chosen, priority, 2 * _SHORTLIST):
                # A wrong branch that was found earlier leaves little that is new in the right one.
                clear = (is_best & (fit > 2 * _CLEAR)).nonzero().tolist()
                favoured = {(*alive[row], candidates[column]) for row, column in clear}
                for text, worth in confirmation.of(longer, favoured).items():
                    found[text] = min(worth, found.get(text[:-1], math.inf))
        return dict(sorted(found.items(), key=lambda each: len(each[0])))

    def _shortlist(
        self, alive: list[Text], fit: Tensor, chosen: Tensor, priority: Tensor, size: int
    ) -> Prefixes:
        """The best of the chosen pairs of a prefix and a candidate: by priority, then by fit."""
        order = fit[chosen].argsort(descending=True, stable=True)
        order = order[priority[chosen][order].argsort(descending=True, stable=True)]
        candidates = self._placement.possible[len(alive[0])]
        return {
            (*alive[row], int(candidates[column])): float(fit[row, column])
            for row, column in chosen.nonzero()[order[: size * self._count]].tolist()
        }

    def _fits(self, prefixes: list[Text]) -> Tensor:
        if new := [text for text in prefixes if text not in self._known_fits]:
            candidates = self._placement.possible[len(new[0])]
            fits = _fits(self._gradient, self._probes, new, candidates)
            self._known_fits |= dict(zip(new, fits, strict=True))
        return torch.stack([self._known_fits[text] for text in prefixes])

    def _inputs(self, found: Prefixes) -> Tensor:
        if not found:
            return torch.empty(0, self._deep.width)
        return inputs_of(self._gradient, self._deep, Tree(list(found)))


def _wide_probes(gradient: Gradient) -> list[Probe]:
    """Those inside the blocks' MLPs tell similar prefixes apart best, even through dropout."""
    widest = max(probe.width for probe in gradient.context_probes)
    return [probe for probe in gradient.context_probes if probe.width == widest]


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
