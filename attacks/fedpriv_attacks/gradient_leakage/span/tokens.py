"""Which tokens an update holds, from the rows of the input embedding and of the output layer."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fedpriv_attacks.gradient_leakage.span.gradient import Gradient
from fedpriv_attacks.gradient_leakage.span.transformer import weight_of

_NOISE_DEVIATIONS = 5.0  # noise alone gets one row in three million so far out
_LONGEST_ROWS = 4096
_LEAST_LIKELY = 32
NONE = torch.empty(0, dtype=torch.int64)


@dataclass(frozen=True, eq=False)
class Tokens:
    sure: Tensor = NONE
    likely: Tensor = NONE
    """Those, and the next best."""


def tokens_in_embeddings(gradient: Gradient) -> Tokens:
    model = gradient.model
    is_tied = model.output is not None and weight_of(model.output) is weight_of(model.embedding)
    found = [] if is_tied else [_read_inputs(gradient)]
    if model.output is not None:
        found.append(_read_targets(gradient))
    sure = joined(*(each.sure for each in found))
    return Tokens(sure, joined(sure, *(each.likely for each in found)))


def joined(*parts: Tensor) -> Tensor:
    """The tokens of all parts, each once, in the order in which they first come."""
    return torch.tensor(list(dict.fromkeys(torch.cat([NONE, *parts]).tolist())), dtype=torch.int64)


def _read_inputs(gradient: Gradient) -> Tokens:
    """An untied embedding's row changes only if its token was in the batch."""
    model = gradient.model
    if (rows := gradient.of(model.embedding)) is None:
        return Tokens()
    used = gradient.used_rows(model.embedding)[: model.vocabulary]
    lengths = rows[: model.vocabulary].norm(dim=1)
    if gradient.is_noised or used.float().mean() > 0.9:
        return _best(lengths, lengths > _beyond_noise(lengths))
    order = lengths.argsort(descending=True, stable=True)
    return Tokens(order[used[order]], order[used[order]])


def _read_targets(gradient: Gradient) -> Tokens:
    """Every row of the output layer changes, whether or not it is the input embedding too.

    A row moves away from the final hidden states by its token's probability, and towards them each
    time that the token comes next. Those states have much in common, so only the row of a token
    that came moves towards their mean.
    """
    model = gradient.model
    if (rows := gradient.of(model.output)) is None:
        return Tokens()
    rows = rows[: model.vocabulary]
    towards = rows @ model.final_states(gradient.made_up_texts).mean((0, 1))
    if gradient.is_noised:
        return _best(towards, towards > _beyond_noise(towards))
    leverage = _leverage(rows)
    return _best(leverage, (towards > 0) & (leverage > 0))


def _leverage(rows: Tensor) -> Tensor:
    """How far each of the longest rows has a direction to itself, as one of a token that came has.

    It also finds a token that the model expected more often than it came.
    """
    longest = rows.norm(dim=1).topk(min(_LONGEST_ROWS, len(rows))).indices
    chosen = rows[longest].double()
    squares, vectors = torch.linalg.eigh(chosen.T @ chosen)
    shares = (chosen @ vectors).square() / (squares.clamp(min=0) + 1e-9 * squares[-1] + 1e-300)
    return torch.zeros(len(rows)).index_put((longest,), shares.sum(1).float())


def _beyond_noise(scores: Tensor) -> Tensor:
    """Most rows hold noise alone, so their median and its deviation describe the noise."""
    middle = scores.median()
    return middle + _NOISE_DEVIATIONS * 1.4826 * (scores - middle).abs().median()


def _best(scores: Tensor, is_sure: Tensor) -> Tokens:
    order = scores.argsort(descending=True, stable=True)
    sure = order[is_sure[order]]
    return Tokens(sure, joined(sure, order[: len(sure) * 5 // 4 + _LEAST_LIKELY]))
