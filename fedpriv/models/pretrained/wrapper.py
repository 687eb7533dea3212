"""What the modules around a pretrained model have in common."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from fedpriv.errors import RunError
from fedpriv.models.pretrained.features import FeatureCache
from fedpriv.models.pretrained.source import Source
from fedpriv.scenario.schema import ModelConfig


class FineTuned(nn.Module):
    """A pretrained model that takes fedpriv's records and gives the task's outputs.

    Its `state_dict` holds only what the pretrained files cannot give again.
    """

    model: Any
    """The model as transformers gives it, with peft's adapters inside."""

    def __init__(self, model: Any, source: Source, config: ModelConfig) -> None:
        super().__init__()
        self.model, self.source = model, source
        self.trains, self.has_dropout = config.train, config.dropout
        self.lora: dict[str, Any] | None = None
        """The arguments of peft's `LoraConfig`."""
        self.own_names: frozenset[str] = frozenset()
        self.feature_cache: FeatureCache | None = None
        self.positions = 1
        """About how many times a record uses each of the base's weights."""

    def train(self, mode: bool = True) -> Self:
        """BatchNorm always keeps the pretrained statistics, so that no buffer learns a record."""
        self.training = mode
        for child in self.children():
            child.train(mode and self.has_dropout)
        if mode and self.has_dropout:
            for layer in self.modules():
                if isinstance(layer, _BatchNorm):
                    layer.eval()
        return self

    def state_dict(self, *arguments: Any, **options: Any) -> Any:
        state, prefix = super().state_dict(*arguments, **options), options.get("prefix", "")
        for name in [name for name in state if name.startswith(prefix)]:
            if name.removeprefix(prefix) not in self.own_names:
                del state[name]
        return state

    def load_state_dict(self, state_dict: Any, strict: bool = True, assign: bool = False) -> Any:
        if strict and (wrong := self.own_names.symmetric_difference(state_dict)):
            raise RuntimeError(f"Missing or unexpected keys: {', '.join(sorted(wrong))}")
        own = {name: each for name, each in state_dict.items() if name in self.own_names}
        return super().load_state_dict(own, strict=False, assign=assign)

    def features(self, x: Tensor, compute: Callable[[Tensor], Tensor]) -> Tensor:
        """`compute(x)`, which runs the base. Under `train: head` it sees each record only once."""
        if self.feature_cache is None or (x.requires_grad and torch.is_grad_enabled()):
            return compute(x)
        # Under torch.vmap, a record's values cannot be read.
        if torch._C._functorch.is_functorch_wrapped_tensor(x):
            return compute(x)
        return self.feature_cache.features(x, partial(self._without_state, compute))

    def _without_state(self, compute: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """DP-SGD trusts cached features of any architecture, so none may remember a record."""
        before = {name: (each, each._version) for name, each in self.model.named_buffers()}
        features = compute(x)
        for name, each in self.model.named_buffers():
            buffer, version = before.get(name, (None, 0))
            if each is not buffer or each._version != version:
                raise RunError(
                    f"model.pretrained: {self.source.name} changes its {name!r} as it reads, so "
                    "one record's features would depend on another. Name another model."
                )
        return features
