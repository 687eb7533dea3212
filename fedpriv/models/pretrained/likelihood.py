"""The log-probability of each next token, without holding every token's logits."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from fedpriv.models.layout import laid_out

_MAX_LOGITS = 1 << 24  # computed at once: 333 tokens of GPT-2, and 64 MB


def log_probabilities(head: nn.Module, hidden: Tensor, targets: Tensor, records: Tensor) -> Tensor:
    """One for each row of `hidden`. `records` says which record each row is from."""
    if torch.is_grad_enabled() and (type(head) is not nn.Linear or _trains(head)):
        with laid_out(records):
            return chosen(head(hidden), targets)
    rows = max(_MAX_LOGITS // head.weight.shape[0], 1)  # type: ignore[index]
    is_tracked = torch.is_grad_enabled() and hidden.requires_grad
    return torch.cat(
        [
            _ThroughFrozenHead.apply(part, wanted, head)
            if is_tracked
            else chosen(head(part), wanted)
            for part, wanted in zip(hidden.split(rows), targets.split(rows), strict=True)
        ]
    )


def chosen(logits: Tensor, targets: Tensor) -> Tensor:
    return logits.log_softmax(-1).gather(1, targets[:, None])[:, 0]


def _trains(head: nn.Module) -> bool:
    return any(each.requires_grad for each in head.parameters())


class _ThroughFrozenHead(torch.autograd.Function):
    """A token's log-probability is one number, so its gradient is known in the forward pass.

    That is the target's row of the weights less the expected row, and is all that is kept.
    """

    @staticmethod
    def forward(context: Any, hidden: Tensor, targets: Tensor, head: nn.Linear) -> Tensor:
        logits = head(hidden)
        logits -= logits.amax(1, keepdim=True)
        found = logits.gather(1, targets[:, None])[:, 0]
        # Numbers too small to be normal floats would slow the product down many times.
        odds = logits.clamp_(min=-60).exp_()
        total = odds.sum(1, keepdim=True)
        context.save_for_backward(head.weight[targets] - odds @ head.weight / total)
        return found - total[:, 0].log()

    @staticmethod
    @once_differentiable
    def backward(context: Any, slopes: Tensor) -> tuple[Tensor, None, None]:
        return slopes[:, None] * context.saved_tensors[0], None, None
