"""Load a pretrained model with transformers, having checked that it fits the data."""

from typing import Any, Literal

import torch
from torch import nn

from fedpriv.errors import InputError
from fedpriv.models.pretrained.extra import quiet_transformers
from fedpriv.models.pretrained.source import CONFIG, Source

Use = Literal["language_model", "text", "images"]
MAX_BASE_PARAMETERS = 4_000_000_000
EXAMPLES = {
    "language_model": ("distilbert/distilgpt2", "a causal language model"),
    "text": ("sentence-transformers/all-MiniLM-L6-v2", "a text model"),
    "images": ("microsoft/resnet-18", "an image model"),
}


def read_config(source: Source) -> Any:
    """The model's configuration, if transformers itself implements the model."""
    from transformers import CONFIG_MAPPING

    settings = source.settings(CONFIG)
    kind = settings.get("model_type")
    if "pretrained_cfg" in settings:
        raise InputError(
            f"model.pretrained: {source.name} is for the library timm, which fedpriv does not use. "
            f"Name one of transformers' own: {_wanted('images')}."
        )
    if not isinstance(kind, str) or kind not in CONFIG_MAPPING or kind.startswith("timm"):
        needs = "its own code, which is never run" if "auto_map" in settings else "another library"
        raise InputError(
            f"model.pretrained: {source.name} needs {needs}: transformers itself has no model of "
            f"the type {kind!r}. Name a model that it has, or upgrade it."
        )
    for key, what in (("quantization_config", "quantised"), ("transformers_weights", "renamed")):
        if settings.get(key):
            raise InputError(
                f"model.pretrained: {source.name} has {what} weights ({key} in its {CONFIG}). Name "
                "a version with ordinary ones in model.safetensors."
            )
    # Private keys can name a kernel to download.
    public = {key: value for key, value in settings.items() if not key.startswith("_")}
    public.pop("attn_implementation", None)
    try:
        with quiet_transformers():
            return CONFIG_MAPPING[kind].from_dict(public)
    except Exception as error:
        raise unloadable(source, error) from error


def check_use(source: Source, config: Any, use: Use) -> None:
    if use not in (uses := _uses(config)):
        found = (
            "reads images" if "images" in uses
            else "reads text, but does not predict the next token" if uses == {"text"}
            else "reads text" if uses
            else "is not a model of text alone or images alone, with a single stack of layers"
        )  # fmt: skip
        raise InputError(
            f"model.pretrained: {source.name} ({config.model_type}) {found}. These data need "
            f"{_wanted(use)}."
        )


def _wanted(use: Use) -> str:
    name, kind = EXAMPLES[use]
    return f"{kind}, such as {name}"


def _uses(config: Any) -> set[Use]:
    from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, MODEL_FOR_MASKED_LM_MAPPING

    if getattr(config, "is_encoder_decoder", False) or hasattr(config, "vision_config"):
        return set()
    if not hasattr(config, "vocab_size"):
        return {"images"} if hasattr(config, "num_channels") else set()
    # transformers lists BERT as a causal model too, although it sees the tokens that follow.
    is_causal = type(config) in MODEL_FOR_CAUSAL_LM_MAPPING and (
        type(config) not in MODEL_FOR_MASKED_LM_MAPPING or getattr(config, "is_decoder", False)
    )
    return {"text", "language_model"} if is_causal else {"text"}


def load_base(source: Source, use: Use, most_parameters: int = MAX_BASE_PARAMETERS) -> Any:
    """The model in float32 and in evaluation mode. Only a language model keeps its own head."""
    from transformers import AutoModel, AutoModelForCausalLM

    config = read_config(source)
    check_use(source, config, use)
    loader: Any = AutoModelForCausalLM if use == "language_model" else AutoModel
    # Attacks on images need second derivatives, which only the plain attention has.
    options = {"attn_implementation": "eager"} if use == "images" else {}
    try:
        with quiet_transformers(), torch.random.fork_rng(devices=[]):
            with torch.device("meta"):
                outline = loader.from_config(read_config(source), trust_remote_code=False)
            _check_size(source, outline, most_parameters)
            source.fetch_weights()
            model, report = loader.from_pretrained(
                source.folder,
                config=config,
                dtype=torch.float32,
                use_safetensors=True,
                trust_remote_code=False,
                local_files_only=True,
                output_loading_info=True,
                **options,
            )
    except InputError:
        raise
    except Exception as error:
        raise unloadable(source, error) from error
    pooler = getattr(model, "pooler", None)
    if pooler is not None and list(pooler.parameters()):
        model.pooler = None  # a part of the old head, which many files leave out
    if missing := sorted(set(report["missing_keys"]) & set(model.state_dict())):
        raise InputError(
            f"model.pretrained: {source.name} has no weights for {missing[0]!r}, which would be "
            f"left random. Name {_wanted(use)}, with all its weights."
        )
    return model.eval()


def _check_size(source: Source, outline: nn.Module, most: int) -> None:
    if (count := sum(each.numel() for each in outline.parameters())) > most:
        remedy = "model.train: lora or head" if count <= MAX_BASE_PARAMETERS else "a smaller model"
        what = " that can be trained" if most < MAX_BASE_PARAMETERS else ""
        raise InputError(
            f"model.pretrained: {source.name} has {count:,} parameters, more than the limit of "
            f"{most:,}{what}. Use {remedy}."
        )


def unloadable(source: Source, error: Exception) -> InputError:
    cause = str(error).strip().partition("\n")[0]
    remedy = "Save it again" if source.is_folder else f"Delete {source.folder.parents[1]}"
    return InputError(
        f"model.pretrained: transformers cannot load {source.name} ({type(error).__name__}: "
        f"{cause}). {remedy} if its files are damaged, or name another model."
    )


def first_position(config: Any) -> int:
    """RoBERTa's family numbers the positions of a text from past the padding token's number."""
    is_shifted = config.model_type in ("roberta", "xlm-roberta", "camembert", "mpnet")
    return config.pad_token_id + 1 if is_shifted else 0
