"""Let the search see past max-pooling and ReLUs.

The victim's update jumps whenever a pool's winner changes or a ReLU switches, which traps a
search by gradient. Here both keep their true values, but share the gradient among near-winners.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

Size = int | Sequence[int]

_RELU_SHARPNESS = 0.3


class Softened(TorchFunctionMode):
    """Within this context, a model's pools and ReLUs are soft, be they layers or functions."""

    def __init__(self, softness: float) -> None:
        super().__init__()
        self._softness = softness

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function is functional.max_pool2d and not kwargs.get("return_indices"):
            soft = self._pool(*args, **kwargs)
        elif function in (functional.relu, torch.relu, Tensor.relu) and not kwargs.get("inplace"):
            soft = functional.softplus(args[0], beta=_RELU_SHARPNESS / self._softness)
        else:
            soft = None
        hard = function(*args, **kwargs)
        return hard if soft is None else soft + (hard - soft).detach()

    def _pool(
        self,
        x: Tensor,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        dilation: Size = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Tensor | None:
        if any(_pair(padding)) or _pair(dilation) != (1, 1) or ceil_mode or x.ndim != 4:
            return None
        kernel, step = _pair(kernel_size), _pair(stride or kernel_size)
        windows = x.unfold(2, kernel[0], step[0]).unfold(3, kernel[1], step[1])
        windows = windows.permute(4, 5, 0, 1, 2, 3).flatten(0, 1)
        return (windows / self._softness).logsumexp(dim=0) * self._softness


def _pair(size: Size) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else (size[0], size[-1])
