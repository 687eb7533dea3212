"""Name the base in a file of trained weights, which mean nothing on another one."""

import json
from typing import Any

from torch import nn

from fedpriv.errors import InputError
from fedpriv.models.pretrained.source import HEADER_KEY
from fedpriv.models.pretrained.wrapper import FineTuned


def base_metadata(module: nn.Module) -> dict[str, str]:
    """For a safetensors header. Empty for a model that is not pretrained."""
    if not isinstance(module, FineTuned):
        return {}
    source = module.source
    facts = {"name": source.name, "revision": source.revision, "train": module.trains}
    return {HEADER_KEY: json.dumps(facts | {"lora": module.lora})}


def check_base(module: nn.Module, metadata: dict[str, str] | None, path: str) -> None:
    """Refuse weights that were trained on another base, or with adapters of another scale."""
    if not isinstance(module, FineTuned) or HEADER_KEY not in (metadata or {}):
        return
    try:
        stored = json.loads((metadata or {})[HEADER_KEY])
        name, revision, alpha = stored["name"], stored["revision"], _alpha(stored["lora"])
    except (ValueError, KeyError, TypeError):
        raise InputError(f"model.weights: the header of {path} is damaged. Restore it.") from None
    if revision != module.source.revision:
        is_folder = str(revision).startswith("sha256:")
        remedy = "Restore that folder's files" if is_folder else f"Set model.revision: {revision}"
        raise InputError(
            f"model.pretrained: the base model has changed. {path} belongs to {name} at "
            f"{revision}, and this is {module.source.name} at {module.source.revision}. {remedy}."
        )
    if alpha and module.lora and alpha != _alpha(module.lora):
        raise InputError(
            f"model.lora.alpha: the adapters in {path} were trained with {alpha}. Set it to that."
        )


def _alpha(lora: dict[str, Any] | None) -> float | None:
    return lora["lora_alpha"] if lora else None
