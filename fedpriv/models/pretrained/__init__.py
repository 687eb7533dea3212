"""Pretrained Hugging Face models. transformers and peft are imported only when one is loaded."""

from fedpriv.models.pretrained.building import build_pretrained
from fedpriv.models.pretrained.images import ImageClassifier
from fedpriv.models.pretrained.text import CausalLanguageModel, TextClassifier, TextModel
from fedpriv.models.pretrained.tokenizer import (
    PretrainedTokenizer,
    load_tokenizer,
    tokenizer_loader,
)
from fedpriv.models.pretrained.wrapper import FineTuned

__all__ = [
    "CausalLanguageModel",
    "FineTuned",
    "ImageClassifier",
    "PretrainedTokenizer",
    "TextClassifier",
    "TextModel",
    "build_pretrained",
    "load_tokenizer",
    "tokenizer_loader",
]
