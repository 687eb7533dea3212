"""A pretrained image model on fedpriv's images, whose values lie in [0, 1]."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedpriv.errors import InputError
from fedpriv.models.pretrained.source import PREPROCESSING, Source
from fedpriv.models.pretrained.wrapper import FineTuned
from fedpriv.scenario.schema import ModelConfig

_BICUBIC = 3  # as Pillow numbers its filters
_PIXELS_A_PATCH = 16 * 16  # a ResNet's arithmetic follows about the same rule
_PIXELS_AT_ONCE = 1 << 19  # where no gradient is needed
_PIXELS_A_GROUP, _LARGEST_GROUP = 1 << 16, 16
_TREAT_IMAGES_ALONE = ("resnet", "vit", "dinov2")


class ImageClassifier(FineTuned):
    """From images (N, C, H, W) to (N, outputs): a new linear head on the model's pooled features.

    The whole image is resized. It is not cropped, which would hide its border from the model.
    """

    scale: Tensor
    shift: Tensor

    def __init__(
        self, model: Any, source: Source, config: ModelConfig, shape: tuple[int, ...], outputs: int
    ) -> None:
        super().__init__(model, source, config)
        channels, steps = model.config.num_channels, source.settings(PREPROCESSING)
        if shape[0] not in (1, channels):
            raise InputError(
                f"model.pretrained: {source.name} takes images with {channels} channels, but these "
                f"have {shape[0]}. Convert them, or name another model."
            )
        own = steps.get("crop_size") if steps.get("do_center_crop", True) else None
        own = own or steps.get("size") or getattr(model.config, "image_size", None)
        self.size = _sides(config.image_size or own or shape[1:])
        self.positions = max(self.size[0] * self.size[1] // _PIXELS_A_PATCH, 1)
        self.filter = "bicubic" if steps.get("resample") == _BICUBIC else "bilinear"
        takes = inspect.signature(model.forward).parameters
        self.options = {name: True for name in ("interpolate_pos_encoding",) if name in takes}
        scale, shift = _normalisation(steps)
        self.register_buffer("scale", scale.expand(channels).reshape(-1, 1, 1).clone())
        self.register_buffer("shift", shift.expand(channels).reshape(-1, 1, 1).clone())
        with torch.no_grad():
            width = self._pooled(torch.zeros(1, *shape)).shape[1]
        self.head = nn.Linear(width, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x, self._pooled))

    def pixel_values(self, x: Tensor) -> Tensor:
        """The model's own input. A grey image is repeated in every channel."""
        if x.shape[2:] != self.size:
            x = functional.interpolate(x, self.size, mode=self.filter, antialias=True)
        return x * self.scale + self.shift

    def exact_group(self, shape: tuple[int, ...]) -> int:
        """How many images can share a pass of the base with no effect on any bit of the features.

        Small images go several times faster so, since a pass then reads the weights for many.
        """
        count = min(_PIXELS_A_GROUP // (self.size[0] * self.size[1]), _LARGEST_GROUP)
        if count < 2 or self.model.config.model_type not in _TREAT_IMAGES_ALONE:
            return 1
        x = torch.rand(count + 1, *shape, generator=torch.Generator().manual_seed(0))
        with torch.no_grad():
            first, shifted = self._pooled(x[:-1].clone()), self._pooled(x[1:].clone())
        return count if torch.equal(first[1:], shifted[:-1]) else 1

    def _pooled(self, x: Tensor) -> Tensor:
        most = max(_PIXELS_AT_ONCE // (self.size[0] * self.size[1]), 1)
        if len(x) > most and not torch.is_grad_enabled():
            return torch.cat([self._pooled(part) for part in x.split(most)])
        output = self.model(pixel_values=self.pixel_values(x), **self.options)
        if (pooled := output.get("pooler_output")) is not None:
            return pooled.flatten(1)
        hidden = output.last_hidden_state
        return hidden.mean((2, 3)) if hidden.dim() == 4 else hidden[:, 0]


def _sides(size: Any) -> tuple[int, int]:
    if isinstance(size, dict):
        size = size.get("shortest_edge") or (size["height"], size["width"])
    height, width = (size, size) if isinstance(size, int) else size
    return int(height), int(width)


def _normalisation(steps: dict[str, Any]) -> tuple[Tensor, Tensor]:
    """The factor and the offset that take a value in [0, 1] to the model's input."""
    rescales = steps.get("do_rescale", True)
    factor = 255 * steps.get("rescale_factor", 1 / 255) if rescales else 255
    given = steps if steps.get("do_normalize", True) else {}
    mean, deviation = (
        torch.tensor(given.get(key) or default, dtype=torch.float32)
        for key, default in (("image_mean", 0), ("image_std", 1))
    )
    return factor / deviation, -mean / deviation
