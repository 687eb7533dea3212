"""Recognise models made of standard layers, and find a cheaper way to compute the same function."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fedpriv.models.architectures import Residual
from fedpriv.models.normalisation import safe_layout

Step = Callable[[Tensor], Tensor]

_RISING = (nn.ReLU, nn.Tanh)
_WINDOWED = (nn.Conv2d, nn.MaxPool2d)
_PLAIN = (*_RISING, *_WINDOWED, nn.Linear, nn.Flatten, nn.ZeroPad2d, nn.Sequential)
_STANDARD = (*_PLAIN, nn.GroupNorm, nn.AdaptiveAvgPool2d, Residual)


@dataclass(frozen=True)
class DenseStack:
    """Optional zero padding, then linear layers with one activation between each pair."""

    margins: tuple[int, ...]  # left, right, top, bottom; empty without padding
    linears: tuple[nn.Linear, ...]
    activations: tuple[nn.Module, ...]

    def unpadded(self, matrix: np.ndarray, input_shape: tuple[int, ...]) -> np.ndarray:
        """The view of a matrix's columns that stand for real inputs, as rows × `input_shape`."""
        if not self.margins:
            return matrix.reshape(len(matrix), *input_shape)
        left, right, top, bottom = self.margins
        *channels, height, width = input_shape
        image = matrix.reshape(len(matrix), *channels, top + height + bottom, left + width + right)
        return image[..., top : top + height, left : left + width]


def is_standard(module: nn.Module) -> bool:
    """Whether all layers are ones that draw nothing, keep no state and write nothing in place."""
    return made_of(module, _STANDARD) and not _writes_in_place(module)


def dense_stack(module: nn.Module, input_shape: tuple[int, ...]) -> DenseStack | None:
    """The model as a dense stack whose weights and biases are all distinct and all trained."""
    layers = _plain_layers(module)
    margins: tuple[int, ...] = ()
    if layers and isinstance(layers[0], nn.ZeroPad2d) and len(input_shape) > 1:
        margins = layers.pop(0).padding  # type: ignore[assignment]
    if layers and isinstance(flat := layers[0], nn.Flatten):
        if (flat.start_dim, flat.end_dim) != (1, -1):
            return None
        del layers[0]
    elif len(input_shape) > 1:
        return None
    linears = tuple(layer for layer in layers[::2] if isinstance(layer, nn.Linear))
    activations = tuple(layer for layer in layers[1::2] if isinstance(layer, _RISING))
    trained = sum(parameter.requires_grad for parameter in module.parameters())
    if len(linears) != len(activations) + 1 or not trained == 2 * len(linears) == len(layers) + 1:
        return None
    return DenseStack(margins, linears, activations) if min(margins, default=0) >= 0 else None


def streamlined(module: nn.Module, input_shape: tuple[int, ...]) -> Step:
    """The module's own function, on its own layers, by a cheaper route where there is one."""
    if len(input_shape) != 3 or not is_standard(module):
        return module
    if not any(isinstance(layer, nn.Conv2d) for layer in module.modules()):
        return module
    layers = _plain_layers(module) or [module]
    margins = layers.pop(0).padding if isinstance(layers[0], nn.ZeroPad2d) else (0, 0, 0, 0)
    left, right, top, bottom = margins  # type: ignore[misc]
    right -= _unseen(layers, 1, left + input_shape[2] + right)
    bottom -= _unseen(layers, 0, top + input_shape[1] + bottom)
    # A maximum commutes with a rising function, and pooling first leaves it far less to do.
    for index in range(len(layers) - 1):
        if isinstance(layers[index], _RISING) and isinstance(layers[index + 1], nn.MaxPool2d):
            layers[index], layers[index + 1] = layers[index + 1], layers[index]
    return partial(_run, (left, right, top, bottom), layers)


def _run(margins: tuple[int, ...], layers: list[nn.Module], x: Tensor) -> Tensor:
    x = functional.pad(x, margins).clone(memory_format=torch.channels_last)
    for layer in layers:
        x = layer(x)
    return x


def _unseen(layers: list[nn.Module], axis: int, side: int) -> int:
    """How many trailing rows (axis 0) or columns (axis 1) the strides leave unread."""
    windows = []
    for layer in layers:
        if isinstance(layer, _RISING):
            continue
        if not isinstance(layer, _WINDOWED) or getattr(layer, "ceil_mode", False):
            break
        if layer.padding not in (0, (0, 0)):
            break
        kernel, stride, dilation = (
            each if isinstance(each, int) else each[axis % len(each)]
            for each in (layer.kernel_size, layer.stride, layer.dilation)
        )
        windows.append((dilation * (kernel - 1) + 1, stride))
    needed = side
    for reach, stride in windows:
        needed = (needed - reach) // stride + 1
    for reach, stride in reversed(windows):
        needed = (needed - 1) * stride + reach
    return side - needed


def _plain_layers(module: nn.Module) -> list[nn.Module]:
    """The layers in running order, or none unless the model is a plain chain."""
    return list(_chain(module)) if made_of(module, _PLAIN) and not _writes_in_place(module) else []


def _chain(module: nn.Module) -> Iterator[nn.Module]:
    if isinstance(module, nn.Sequential):
        for layer in module:
            yield from _chain(layer)
    else:
        yield module


def _writes_in_place(module: nn.Module) -> bool:
    return any(getattr(layer, "inplace", False) for layer in module.modules())


def made_of(module: nn.Module, kinds: tuple[type, ...]) -> bool:
    """Whether each layer is exactly of such a type: a subclass or a hook may compute anything."""
    return all(
        type(layer) in kinds
        and "forward" not in vars(layer)
        and not layer._forward_hooks
        and all(hook is safe_layout for hook in layer._forward_pre_hooks.values())
        and not (layer._backward_hooks or layer._backward_pre_hooks)
        for layer in module.modules()
    )
