"""What training has to know about normalisation layers."""

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm


def uses_batch_statistics(layer: nn.Module) -> bool:
    """Whether this is a BatchNorm that, in its present mode, normalises by the batch.

    One without running statistics does so in evaluation mode too.
    """
    return isinstance(layer, _BatchNorm) and (
        layer.training or layer.running_mean is None or layer.running_var is None
    )


def guard_group_norms(module: nn.Module) -> None:
    """Avoid a segmentation fault in PyTorch's backward pass through GroupNorm on the CPU.

    It occurs when the input is in channels-last order and needs no gradient, as after frozen
    layers, while the layer's own weights do need one.
    """
    for layer in module.modules():
        if isinstance(layer, nn.GroupNorm) and safe_layout not in layer._forward_pre_hooks.values():
            layer.register_forward_pre_hook(safe_layout)


def safe_layout(layer: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...] | None:
    """A forward pre-hook that changes the input's order in memory, and none of its values."""
    if not (torch.is_grad_enabled() and inputs and isinstance(inputs[0], Tensor)):
        return None
    if inputs[0].requires_grad or not any(each.requires_grad for each in layer.parameters()):
        return None
    return inputs[0].contiguous(), *inputs[1:]
