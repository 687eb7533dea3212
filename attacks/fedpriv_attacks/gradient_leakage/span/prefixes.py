"""Grow the texts of a causal model from the left, keeping the prefixes that pass the span test."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fedpriv_attacks.gradient_leakage.span.assignment import assign
from fedpriv_attacks.gradient_leakage.span.gradient import Gradient
from fedpriv_attacks.gradient_leakage.span.placement import Placement
from fedpriv_attacks.gradient_leakage.span.transformer import Probe

Text = tuple[int, ...]

_DECOYS = 8
_CANDIDATES_AT_ONCE = 256
_CLEAR = 2.5
"""By how much an extension that occurs fits better than one with a random token, at least."""
_NEAR_BEST = 0.6
_SECOND_CHILD = 0.15
_BLOCKS_UNDER_DROPOUT = 4
_PATIENCE = 4


def grow(gradient: Gradient, placement: Placement, count: int) -> dict[Text, float]:
    """Every prefix of up to `count` texts, after its own prefixes, with how well its worst token
    fits: by how much its misfit is below that of a wrong token."""
    is_placed = any(len(each) for each in placement.certain)
    probes = _deep_probes(gradient) if is_placed else gradient.context_probes[:2]
    root = tuple(gradient.model.before)
    found = {root[:size]: torch.inf for size in range(1, len(root) + 1)}
    alive, failures = [root], 0
    for at in range(len(root), len(placement.possible)):
        candidates = placement.possible[at]
        if not len(candidates) or gradient.is_exhausted:
            break
        fit = _fits(gradient, probes, alive, candidates)
        if is_placed:
            chosen = _by_assignment(fit, torch.isin(candidates, placement.certain[at]))
        else:
            chosen = _clear(fit)
        if not chosen.any():
            failures += 1
            if failures > _PATIENCE or all(gradient.span(each).is_exact for each in probes):
                break
            chosen = _best_guesses(fit)
        pairs = chosen.nonzero()[fit[chosen].argsort(descending=True, stable=True)[:count]]
        longer = {
            (*alive[row], int(candidates[column])): min(
                found.get(alive[row], torch.inf), float(fit[row, column])
            )
            for row, column in pairs.tolist()
        }
        found |= longer
        alive = list(longer)
    return found


def _deep_probes(gradient: Gradient) -> list[Probe]:
    """Dropout blurs every input. The wide ones inside the blocks still tell prefixes apart."""
    widest = max(probe.width for probe in gradient.context_probes)
    wide = [probe for probe in gradient.context_probes if probe.width == widest]
    return wide[:_BLOCKS_UNDER_DROPOUT][-3:]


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


def _clear(fit: Tensor) -> Tensor:
    """The right token after a similar prefix fits fairly well, but far worse than after its own."""
    return (fit > _CLEAR) & (fit > _NEAR_BEST * fit.max(0).values)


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
    """Where nothing fits clearly, as under noise: the best pairs, with each token used once."""
    relative = fit - fit.mean(0) if len(fit) > 1 else fit
    return relative == relative.max(0).values
