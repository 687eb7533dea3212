"""Where a causal model's texts end, and with which token.

The span test shows neither a text that another one begins with, nor a token that is only predicted.
But once all inputs of the last linear layer are known, least squares gives the gradient at its
output for each prefix, and that gradient says what came next.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from fedpriv_attacks.gradient_leakage.span.gradient import Gradient
from fedpriv_attacks.gradient_leakage.span.tokens import joined
from fedpriv_attacks.gradient_leakage.span.transformer import weight_of
from fedpriv_attacks.gradient_leakage.span.tree import Text, Tree

_LEAST_SHARE = 0.1
"""Of a text's usual weight in the loss: less than this is no sign of a text that ends there."""
_INNER = 1e-3
"""The most that a text scores if another begins with it."""
_MOST_PREFIXES = 3000
_MOST_FILLED = 0.75
_STATES_AT_ONCE = 256

Back = Callable[[Tensor], Tensor]


@dataclass(frozen=True, eq=False)
class Found:
    texts: dict[Text, float]
    """With how well each fits. More is surer."""
    is_whole: bool = False
    """They account for the whole update."""


def end(gradient: Gradient, prefixes: dict[Text, float], candidates: Tensor) -> Found:
    """`candidates` are the tokens with which a text that was cut short may end."""
    model, tree = gradient.model, Tree(list(prefixes))
    closing = tuple(model.after) if model.output is not None else ()
    is_leaf = torch.tensor([not each for each in tree.children], dtype=torch.bool)
    endings = [closing] * len(prefixes)
    if model.last_probe not in gradient.probes or not 0 < len(prefixes) <= _MOST_PREFIXES:
        # Any prefix may be a text, so those that no other continues come first.
        shares, is_whole = torch.ones(len(prefixes)), False
    else:
        assert model.last_probe is not None
        inputs, hidden, back = model.through_last_layer(tree.tokens, tree.positions, tree.sees)
        pulls, rest = _solve(inputs, gradient.matrix(model.last_probe))
        # As many inputs as the layer is wide explain any update, whether they are right or not.
        is_telling = len(prefixes) <= _MOST_FILLED * model.last_probe.width
        is_whole = is_telling and gradient.is_rounding(model.last_probe, rest)
        is_whole = is_whole and gradient.span_beside(model.last_probe, inputs) is None
        if model.output is None:
            shares = _shares_of_classifier(tree, pulls, back, weight_of(model.module.head))
        else:
            table = weight_of(model.output).detach().cpu()
            expected = _expected_rows(model.output, hidden)
            shares = _shares_of_language_model(tree, pulls, back, table, expected, closing[0])
            is_cut = tree.positions == model.length - 1
            if is_cut.any():
                shares[is_cut] = (pulls.norm(dim=1) / _usual(pulls.norm(dim=1)))[is_cut]
                last = _next_tokens(
                    pulls, back, table, expected, joined(torch.tensor(closing), candidates)
                )
                for at in is_cut.nonzero()[:, 0].tolist():
                    endings[at] = (int(last[at]),)
    # Rounding puts error into the shares, so a prefix that others continue is the less sure text.
    fits = torch.tensor(list(prefixes.values())).clamp(min=_INNER, max=100)
    is_ending = shares > _LEAST_SHARE
    of_leaves = fits * torch.where(is_ending | is_whole, 1.0, 0.1)
    scores = torch.where(is_leaf, of_leaves, _INNER * shares.clamp(max=1) * is_ending)
    texts = zip(prefixes, endings, scores.tolist(), strict=True)
    return Found(
        {
            (*text, *ending): score
            for text, ending, score in texts
            if score and len(text) > len(model.before)
        },
        is_whole,
    )


def _solve(inputs: Tensor, matrix: Tensor) -> tuple[Tensor, Tensor]:
    """The row for each input with which `inputs.T @ rows` comes nearest to the matrix, and what
    is left of the matrix."""
    x, target = inputs.double(), matrix.double()
    gram = x @ x.T
    gram.diagonal().add_(1e-10 * float(gram.diagonal().median()) + 1e-300)
    rows = torch.linalg.solve(gram, x @ target)
    return rows.float(), target - x.T @ rows


def _expected_rows(output: torch.nn.Module, hidden: Tensor) -> Tensor:
    """The mean of the output layer's rows, by the probability of each as the next token."""
    table = weight_of(output)
    with torch.no_grad():
        parts = hidden.to(table.device).split(_STATES_AT_ONCE)
        # Tiny probabilities are cut off, since products with subnormal numbers are very slow.
        return torch.cat(
            [output(each).softmax(1).clamp_(min=1e-20) @ table for each in parts]
        ).cpu()


def _shares_of_language_model(
    tree: Tree, pulls: Tensor, back: Back, table: Tensor, expected: Tensor, closing: int
) -> Tensor:
    """A prefix's state is pulled from the expected row to that of each token that came next."""
    directions = []
    for place in range(1 + max(map(len, tree.children))):
        options = [[closing, *tree.tokens[each].tolist()] for each in tree.children]
        has_one = torch.tensor([place < len(each) for each in options])
        tokens = torch.tensor([each[min(place, len(each) - 1)] for each in options])
        directions.append(back((table[tokens] - expected) * has_one[:, None]))
    weights = _weights(torch.stack(directions, dim=2), pulls)
    return weights[:, 0] / _usual(weights.sum(1))


def _shares_of_classifier(tree: Tree, pulls: Tensor, back: Back, head: Tensor) -> Tensor:
    """The head reads the mean state, so each text pulls all of its prefixes alike. What a prefix
    has beyond its children comes from texts that end there."""
    rows = head.detach().cpu()
    weights = _weights(torch.stack([back(row.expand(len(pulls), -1)) for row in rows], 2), pulls)
    own = weights - torch.stack([weights[each].sum(0) for each in tree.children])
    return own.norm(dim=1) / _usual(weights.norm(dim=1))


def _usual(weights: Tensor) -> Tensor:
    """About one text's weight in the loss. A prefix that no text has gets none."""
    return weights.abs().quantile(0.6).clamp(min=1e-30)


def _weights(directions: Tensor, pulls: Tensor) -> Tensor:
    """For each prefix, the mix of its own directions (width × count) that is nearest its pull."""
    return (torch.linalg.pinv(directions, rtol=1e-5) @ pulls[:, :, None])[:, :, 0]


def _next_tokens(
    pulls: Tensor, back: Back, table: Tensor, expected: Tensor, candidates: Tensor
) -> Tensor:
    cosines = [
        torch.cosine_similarity(back(table[each] - expected), pulls, eps=1e-30)
        for each in candidates
    ]
    return candidates[torch.stack(cosines).argmax(0)]
