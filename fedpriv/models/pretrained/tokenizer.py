"""A pretrained model's tokenizer, in the form that data, attacks and the judge use."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from fedpriv.errors import InputError
from fedpriv.models.pretrained.base import check_use, first_position, read_config, unloadable
from fedpriv.models.pretrained.extra import quiet_transformers, require_extra
from fedpriv.models.pretrained.source import VOCABULARIES, Source, locate
from fedpriv.scenario.schema import ModelConfig


def load_tokenizer(config: ModelConfig) -> "PretrainedTokenizer":
    """The tokenizer of `model.pretrained`. The model's weights are neither fetched nor read."""
    return PretrainedTokenizer.of(locate(config))


def tokenizer_loader(config: ModelConfig) -> Callable[[], "PretrainedTokenizer"] | None:
    """What `load_dataset` takes. A missing extra is refused here, before any data is read."""
    if not config.pretrained:
        return None
    require_extra()
    return partial(load_tokenizer, config)


@dataclass(frozen=True)
class PretrainedTokenizer:
    """A `fedpriv.tasks.tokens.Tokenizer`. Its copies share one of transformers' tokenizers."""

    source: Source
    vocabulary: int
    longest: int | None

    @staticmethod
    def of(source: Source) -> "PretrainedTokenizer":
        config = read_config(source)
        check_use(source, config, "text")
        if (size := len(_loaded(source))) > config.vocab_size:
            raise InputError(
                f"model.pretrained: the tokenizer of {source.name} has {size:,} tokens, but its "
                f"model has only {config.vocab_size:,}. Save the model's own tokenizer beside it."
            )
        positions = getattr(config, "max_position_embeddings", None) or 0
        longest = positions - first_position(config) if positions > 0 else None
        return PretrainedTokenizer(source, size, longest)

    @property
    def inner(self) -> Any:
        """The tokenizer as transformers gives it."""
        return _loaded(self.source)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        if not len(texts):
            return []
        return self.inner(
            list(texts),
            add_special_tokens=False,
            split_special_tokens=True,
            return_attention_mask=False,
            verbose=False,
        )["input_ids"]

    def decode(self, tokens: Sequence[int]) -> str:
        """Padding is left out. Special tokens appear by their names."""
        kept = [int(token) for token in tokens if token >= 0]
        return self.inner.decode(kept, clean_up_tokenization_spaces=False)

    def ends(self, language_model: bool) -> tuple[list[int], list[int]]:
        if not language_model:
            marked = self.inner("a", return_special_tokens_mask=True)
            tokens, is_special = marked["input_ids"], marked["special_tokens_mask"]
            after = is_special[::-1].index(0)
            return tokens[: is_special.index(0)], tokens[len(tokens) - after :]
        config = read_config(self.source)
        check_use(self.source, config, "language_model")
        ends = [self.inner.eos_token_id, getattr(config, "eos_token_id", None)]
        known = [each for each in ends if isinstance(each, int) and each < self.vocabulary]
        if not known:
            raise InputError(
                f"model.pretrained: {self.source.name} has no token that ends a text. Save its "
                "tokenizer with an eos_token."
            )
        start = self.inner.bos_token_id
        return [known[0] if start is None else start], known[:1]


@cache
def _loaded(source: Source) -> Any:
    from transformers import AutoTokenizer

    here = source.on_this_machine()
    # Without one, transformers makes up a tokenizer that turns every text into nothing.
    if not any((here.folder / name).is_file() for name in VOCABULARIES):
        raise InputError(
            f"model.pretrained: {source.name} has no tokenizer. Save one beside the model, with "
            "the tokenizer's save_pretrained."
        )
    try:
        with quiet_transformers():
            return AutoTokenizer.from_pretrained(
                here.folder,
                config=read_config(here),
                trust_remote_code=False,
                local_files_only=True,
            )
    except Exception as error:
        raise unloadable(source, error) from error
