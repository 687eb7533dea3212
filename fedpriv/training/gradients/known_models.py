"""Recognise the pretrained architectures that are known to treat each record alone.

`torch.fx` cannot trace them, so `tracing` cannot prove it. They are listed by name instead, and
the tests check each against one record at a time. Others may not be safe: a mixture of experts with
a capacity, for one, drops a record's tokens when other records have filled an expert.
"""

from torch import nn

from fedpriv.models.normalisation import safe_layout
from fedpriv.models.pretrained import FineTuned

ARCHITECTURES = (
    *("gpt2", "gpt_neox", "llama", "mistral", "qwen2", "qwen3"),
    *("bert", "distilbert", "roberta", "xlm_roberta", "vit", "dinov2", "resnet"),
)
_MODELLING = {f"transformers.models.{name}.modeling_{name}" for name in ARCHITECTURES}
_PARTS = {
    "transformers.pytorch_utils.Conv1D",
    "peft.peft_model.PeftModel",
    "peft.peft_model.PeftModelForCausalLM",
    "peft.peft_model.PeftModelForSequenceClassification",
    "peft.tuners.lora.model.LoraModel",
    "peft.tuners.lora.layer.Linear",
    "peft.tuners.lora.layer.Conv2d",
    "peft.utils.other.ModulesToSaveWrapper",
}
_LIBRARIES = ("torch.nn.modules.", "transformers.", "fedpriv.models.")
_LAYERS = (
    *(nn.Sequential, nn.ModuleList, nn.ModuleDict, nn.ParameterDict, nn.Identity, nn.Flatten),
    *(nn.Linear, nn.Conv2d, nn.Embedding, nn.LayerNorm, nn.BatchNorm2d, nn.Dropout),
    *(nn.ReLU, nn.GELU, nn.SiLU, nn.Tanh, nn.MaxPool2d, nn.AdaptiveAvgPool2d),
)
# The other kinds of rotary embedding are rescaled to the longest sequence of the batch.
_FIXED_ROTATIONS = ("default", "linear", "llama3", "yarn")


def is_known_pretrained(module: nn.Module) -> bool:
    """Whether this is a listed architecture, with at most LoRA and fedpriv's own wrappers added.

    Under `train: head` any of transformers' own will do, since it sees each record alone. Such a
    model writes to none of its weights, provided that any BatchNorm in it is in evaluation mode.
    """
    layers = list(module.modules())
    if not all(map(_is_unaltered, layers)):
        return False
    if isinstance(module, FineTuned) and module.feature_cache is not None:
        return all(type(each).__module__.startswith(_LIBRARIES) for each in layers)
    return any(type(each).__module__ in _MODELLING for each in layers) and all(
        map(_is_listed, layers)
    )


def type_name(layer: nn.Module) -> str:
    """The layer's exact class by name, which can be compared without importing transformers."""
    return f"{type(layer).__module__}.{type(layer).__qualname__}"


def _is_listed(layer: nn.Module) -> bool:
    home = type(layer).__module__
    return (
        home in _MODELLING
        or type(layer) in _LAYERS
        or type_name(layer) in _PARTS
        or home == "transformers.activations"
        or home.startswith("fedpriv.models.")
    )


def _is_unaltered(layer: nn.Module) -> bool:
    """Whether it has no hook, and no setting, that would let one record act on another."""
    if isinstance(layer, nn.Embedding) and (layer.max_norm or layer.scale_grad_by_freq):
        return False
    if getattr(layer, "rope_type", "default") not in _FIXED_ROTATIONS:
        return False
    # transformers collects its outputs with hooks of its own.
    hooks = [*layer._forward_hooks.values(), *layer._forward_pre_hooks.values()]
    return (
        "forward" not in vars(layer)
        and not (layer._backward_hooks or layer._backward_pre_hooks)
        and not getattr(layer, "gradient_checkpointing", False)
        and not getattr(layer, "lora_variant", None)
        and all(
            hook is safe_layout or getattr(hook, "__module__", "").startswith("transformers.")
            for hook in hooks
        )
    )
