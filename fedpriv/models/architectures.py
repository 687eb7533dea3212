"""The built-in models. Each fits itself to the data's shape."""

import math
from collections.abc import Sequence

from torch import Tensor, nn

from fedpriv.errors import InputError, suggestion
from fedpriv.scenario.schema import ModelConfig

MODELS = {
    "linear": "One dense layer: linear, logistic or hazard regression, as the task needs",
    "logistic": "Softmax regression; the same layer as `linear`",
    "mlp": "ReLU network with the widths in `hidden` (by default 256 and 256)",
    "shokri_mlp": "Shokri and Shmatikov's perceptron: 128 and 64 ReLUs",
    "shokri_cnn": "Shokri and Shmatikov's network for images: two tanh convolutions, 200 units",
    "resnet": "Residual network for images, with GroupNorm so that it trains under DP-SGD",
}

_PAPER_SIDE = 32  # Shokri and Shmatikov's digits are 32 × 32
_GROUPS = 8


class Residual(nn.Module):
    """Two 3 × 3 convolutions beside a shortcut (He et al. 2016)."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *_normalised(inputs, outputs, 3, stride), nn.ReLU(), *_normalised(outputs, outputs, 3)
        )
        reshapes = stride != 1 or inputs != outputs
        self.shortcut = nn.Sequential(*_normalised(inputs, outputs, 1, stride) if reshapes else ())

    def forward(self, x: Tensor) -> Tensor:
        return (self.body(x) + self.shortcut(x)).relu()


def built_in(config: ModelConfig, shape: tuple[int, ...], classes: int) -> nn.Sequential:
    match config.name:
        case "linear" | "logistic":
            layers = _dense(math.prod(shape), [], classes)
        case "mlp":
            hidden = [256, 256] if config.hidden is None else config.hidden
            layers = _dense(math.prod(shape), hidden, classes)
        case "shokri_mlp":
            layers = _shokri_mlp(shape, classes)
        case "shokri_cnn" | "resnet" if len(shape) != 3:
            raise InputError(
                f"model.name: {config.name} needs images, but a record has the shape {shape}. "
                "Use mlp or logistic."
            )
        case "shokri_cnn":
            layers = _shokri_cnn(shape, classes)
        case "resnet":
            layers = _resnet(shape[0], classes)
        case name:
            raise InputError(
                f"model.name: {name!r} is not a built-in model. {suggestion(str(name), MODELS)}"
            )
    return nn.Sequential(*layers)


def _dense(width: int, hidden: Sequence[int], classes: int) -> list[nn.Module]:
    layers: list[nn.Module] = [nn.Flatten()]
    for units in hidden:
        layers += [nn.Linear(width, units), nn.ReLU()]
        width = units
    return [*layers, nn.Linear(width, classes)]


def _shokri_mlp(shape: tuple[int, ...], classes: int) -> list[nn.Module]:
    padded = shape[1:] == (28, 28)
    layers = _dense(shape[0] * _PAPER_SIDE**2 if padded else math.prod(shape), [128, 64], classes)
    # Pixels stay in [0, 1] and are not standardised, so PyTorch's smaller default weights would
    # learn slowly at the usual rates, above all with clipped gradients (He et al. 2015).
    for layer in layers:
        if isinstance(layer, nn.Linear):
            nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")
    return [nn.ZeroPad2d(2), *layers] if padded else layers


def _shokri_cnn(shape: tuple[int, ...], classes: int) -> list[nn.Module]:
    channels, height, width = shape
    rows, columns = max(_PAPER_SIDE - height, 0), max(_PAPER_SIDE - width, 0)
    margins = (columns // 2, columns - columns // 2, rows // 2, rows - rows // 2)
    pooled = [((side - 4) // 3 - 4) // 2 for side in (height + rows, width + columns)]
    return [
        *([nn.ZeroPad2d(margins)] if any(margins) else []),
        nn.Conv2d(channels, 32, 5),
        nn.Tanh(),
        nn.MaxPool2d(3),
        nn.Conv2d(32, 64, 5),
        nn.Tanh(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(64 * math.prod(pooled), 200),
        nn.Tanh(),
        nn.Linear(200, classes),
    ]


def _normalised(inputs: int, outputs: int, kernel: int, stride: int = 1) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return [convolution, nn.GroupNorm(_GROUPS, outputs)]


def _resnet(channels: int, classes: int) -> list[nn.Module]:
    return [
        *_normalised(channels, 16, 3),
        nn.ReLU(),
        Residual(16, 16, 1),
        Residual(16, 32, 2),
        Residual(32, 64, 2),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(64, classes),
    ]
