"""From a scenario's `model.pretrained` to the module that the clients train."""

from typing import Any

from torch import nn

from fedpriv.errors import InputError
from fedpriv.models.pretrained.adapters import add_adapters
from fedpriv.models.pretrained.base import MAX_BASE_PARAMETERS, Use, load_base
from fedpriv.models.pretrained.features import FeatureCache
from fedpriv.models.pretrained.images import ImageClassifier
from fedpriv.models.pretrained.mapped import share_weights
from fedpriv.models.pretrained.source import Source, locate
from fedpriv.models.pretrained.text import CausalLanguageModel, TextClassifier
from fedpriv.models.pretrained.wrapper import FineTuned
from fedpriv.models.sharing import SharedWeight
from fedpriv.scenario.schema import ModelConfig
from fedpriv.tasks import LanguageModel, Task


def build_pretrained(
    config: ModelConfig, shape: tuple[int, ...], task: Task, most_trained: int
) -> FineTuned:
    """A new head and the adapters are drawn from PyTorch's global generator."""
    use = _use(config, shape, task)
    source = locate(config)
    model = load_base(source, use, most_trained if config.train == "all" else MAX_BASE_PARAMETERS)
    if config.train != "all":
        share_weights(model, source, use)
    module = _wrapped(model, source, config, shape, task, use)
    if config.train == "lora":
        module.lora = add_adapters(model, config.lora)
    elif config.train == "head":
        if use == "language_model":
            _unfreeze_output_layer(model)
        # A language model that is not packed runs whole, since it may do more than apply its head.
        if not isinstance(module, CausalLanguageModel) or module.packs:
            group = module.exact_group(shape) if isinstance(module, ImageClassifier) else 1
            function = repr((source.revision, use, config.image_size))
            module.feature_cache = FeatureCache(function, group)
    own = [name for name, each in module.named_parameters() if not isinstance(each, SharedWeight)]
    module.own_names = frozenset(own)
    return module.eval()


def _use(config: ModelConfig, shape: tuple[int, ...], task: Task) -> Use:
    if not task.reads_text:
        if len(shape) == 3:
            return "images"
        raise InputError(
            "model.pretrained: these records are neither texts nor images. Set data.text to the "
            "column that holds the text, or use model.name."
        )
    if config.image_size:
        raise InputError("model.image_size: these records are texts. Remove the key.")
    return "language_model" if isinstance(task, LanguageModel) else "text"


def _wrapped(
    model: Any, source: Source, config: ModelConfig, shape: tuple[int, ...], task: Task, use: Use
) -> FineTuned:
    try:
        if use == "language_model":
            return CausalLanguageModel(model, source, config, shape[0])
        if use == "text":
            return TextClassifier(model, source, config, shape[0], task.outputs)
        return ImageClassifier(model, source, config, shape, task.outputs)
    except InputError:
        raise
    except Exception as error:
        remedy = "Remove model.image_size, or name" if config.image_size else "Name"
        raise InputError(
            f"model.pretrained: {source.name} raised {type(error).__name__} on a made-up record: "
            f"{error}. {remedy} another model."
        ) from error


def _unfreeze_output_layer(model: Any) -> None:
    """Train a copy of it, since the input embedding may be the same tensor and has to stay."""
    head = model.get_output_embeddings()
    for name, parameter in list(head.named_parameters(recurse=False)):
        setattr(head, name, nn.Parameter(parameter.detach().clone()))
