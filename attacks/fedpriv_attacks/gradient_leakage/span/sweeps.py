"""Sort the placed tokens into the texts of a model in which every token sees all the others.

No part of such a text passes the span test by itself, but the more of it is right, the better all
of its tokens fit. So each position in turn is dealt to the texts anew, until nothing changes.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from fedpriv.threat.texts import PADDING
from fedpriv_attacks.gradient_leakage.span.assignment import assign
from fedpriv_attacks.gradient_leakage.span.endings import Found
from fedpriv_attacks.gradient_leakage.span.gradient import Gradient
from fedpriv_attacks.gradient_leakage.span.placement import Placement
from fedpriv_attacks.gradient_leakage.span.tokens import NONE, joined
from fedpriv_attacks.gradient_leakage.span.transformer import Probe

_MOST_SWEEPS = 8
_SWEEPS_OF_CERTAIN_TOKENS = 2
_EXACT = -8.0
"""A mean misfit that only a whole text reaches."""
_USED = 100.0  # above any difference of misfits, so that every certain token gets a text


def sort_into_texts(gradient: Gradient, placement: Placement, count: int) -> Found:
    model = gradient.model
    texts = torch.full((count, len(placement.possible)), PADDING)
    texts[:, : len(model.before)] = torch.tensor(model.before, dtype=torch.int64)
    misfit = torch.zeros(count)
    for sweep in range(_MOST_SWEEPS):
        previous, is_early = texts, sweep < _SWEEPS_OF_CERTAIN_TOKENS
        possible = placement.certain if is_early else placement.possible
        texts, misfit = _sweep(gradient, texts, misfit, placement.certain, possible)
        if not is_early and torch.equal(texts, previous):
            break
    # A token that passed for certain may be wrong, and keep an otherwise whole text from fitting.
    allowed = [joined(*each) for each in zip(placement.certain, placement.possible, strict=True)]
    freed, freed_misfit = _sweep(gradient, texts, misfit, [NONE] * len(allowed), allowed)
    for row in (freed_misfit <= _EXACT).nonzero()[:, 0]:
        if not (texts == freed[row]).all(1).any():
            texts[row], misfit[row] = freed[row], freed_misfit[row]
    rows = (tuple(each[each != PADDING].tolist()) for each in texts)
    found = dict(zip(rows, (-misfit).tolist(), strict=True))
    return Found(found, bool((misfit <= _EXACT).all()))


def _sweep(
    gradient: Gradient, texts: Tensor, misfit: Tensor, certain: list[Tensor], possible: list[Tensor]
) -> tuple[Tensor, Tensor]:
    """Deal each position anew to the texts that do not yet fit exactly."""
    texts, misfit, probes = texts.clone(), misfit.clone(), gradient.context_probes[:3]
    for at in range(len(gradient.model.before), texts.shape[1]):
        is_open = misfit > _EXACT
        if gradient.is_exhausted or not is_open.any():
            break
        needed = certain[at][~torch.isin(certain[at], texts[~is_open, at])]
        others = needed if possible is certain else possible[at]
        options = joined(needed, others, torch.tensor([PADDING]))
        texts[is_open], misfit[is_open] = _deal(
            gradient, probes, texts[is_open], at, options, len(needed)
        )
    return texts, misfit


def _deal(
    gradient: Gradient,
    probes: Sequence[Probe],
    texts: Tensor,
    at: int,
    options: Tensor,
    needed: int,
) -> tuple[Tensor, Tensor]:
    """Give each text one of the options at this position, and use the first so many of them."""
    trials = texts[:, None].repeat(1, len(options), 1)
    for closing in gradient.model.after[-1:]:
        # A text has one closing token, so a new one takes the place of the old.
        trials[(trials == closing) & (options == closing)[:, None]] = PADDING
    trials[:, :, at] = options
    misfit = _misfit(gradient, probes, trials.flatten(0, 1)).view(len(texts), -1)
    bonus = _USED * (torch.arange(len(options)) < needed)
    rows, chosen = torch.arange(len(texts)), assign(bonus - misfit, bonus)
    return trials[rows, chosen], misfit[rows, chosen]


def _misfit(gradient: Gradient, probes: Sequence[Probe], texts: Tensor) -> Tensor:
    """The mean over each text's tokens. Its gaps are closed up, and its tokens keep positions."""
    found = []
    for rows in texts.split(32):
        positions = (rows == PADDING).argsort(dim=1, stable=True)
        positions = positions[:, : max(1, int((rows != PADDING).sum(1).max()))]
        tokens = rows.gather(1, positions)
        passes = gradient.model.in_parts(probes, tokens, positions)
        misfit, is_token = torch.cat([gradient.misfit(probes, x) for x in passes]), tokens >= 0
        found.append((misfit * is_token).sum(1) / is_token.sum(1).clamp(min=1))
    return torch.cat(found)
