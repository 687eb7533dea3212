"""Add LoRA adapters to a frozen model, with peft."""

import warnings
from typing import Any

from torch import nn

from fedpriv.errors import InputError, suggestion
from fedpriv.scenario.keys.training import LoraConfig

# For an architecture that peft has no choice for: the attention's queries and values.
_USUAL_TARGETS = ("q_proj", "v_proj", "query", "value", "q_lin", "v_lin", "q", "v", "qkv")


def add_adapters(model: Any, config: LoraConfig) -> dict[str, Any]:
    """Returns the arguments of peft's `LoraConfig`. A is drawn from the global generator."""
    import peft

    arguments: dict[str, Any] = {
        "r": config.rank,
        "lora_alpha": config.alpha or config.rank,
        "target_modules": _targets(model, config.targets),
    }
    with warnings.catch_warnings():
        # It notes that GPT-2's weights are transposed, and that an output layer may be tied.
        warnings.simplefilter("ignore", UserWarning)
        try:
            peft.inject_adapter_in_model(peft.LoraConfig(**arguments), model)
        except (ValueError, NotImplementedError) as error:
            raise InputError(f"model.lora: peft refuses these settings: {error}") from error
    for name, parameter in model.named_parameters():
        if config.freeze_a and ".lora_A." in name:
            parameter.requires_grad_(False)
    return arguments


def _targets(model: Any, wanted: list[str] | None) -> list[str]:
    from peft.utils import TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING as DEFAULTS
    from transformers.pytorch_utils import Conv1D

    layers = dict(model.named_modules())
    fit = {name for name, each in layers.items() if type(each) in (nn.Linear, nn.Conv2d, Conv1D)}
    choices = {name.rpartition(".")[2] for name in fit}

    def is_fit(target: str) -> bool:
        found = {name for name in layers if f".{name}".endswith(f".{target}")}
        return bool(found) and found <= fit

    for target in wanted or ():
        if not is_fit(target):
            raise InputError(
                f"model.lora.targets: {target!r} names no layer, or one that is neither linear "
                f"nor convolutional. {suggestion(target, filter(is_fit, choices))}"
            )
    for targets in (wanted, DEFAULTS.get(model.config.model_type), _USUAL_TARGETS):
        if found := list(filter(is_fit, targets or ())):
            return found
    raise InputError(
        f"model.lora.targets: there is no usual choice for {model.config.model_type} models, so "
        f"set this key. {suggestion('', filter(is_fit, choices))}"
    )
