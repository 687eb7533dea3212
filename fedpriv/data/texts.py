"""From a source's texts to rows of tokens, and which of the texts are copies of one another."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fedpriv.data.readers.bounds import MAX_TOKEN_VALUES, MAX_TOKENS
from fedpriv.data.readers.source import Coded, ReadError
from fedpriv.errors import InputError
from fedpriv.scenario.schema import DataConfig
from fedpriv.tasks.tokens import PADDING, Tokenizer, padded, token_lists

CUT_NOTE = "Texts that were cut"
_NO_LETTER = re.compile(r"[\s!-/:-@\[-`{-~\u200b-\u206f\u3001\u3002]+")


@dataclass(frozen=True, kw_only=True, eq=False)
class Tokenized:
    x: np.ndarray
    texts: tuple[str, ...]
    group: np.ndarray
    """As `Dataset.text_group`."""
    is_used: np.ndarray
    """False for a text that is empty, or shorter than `data.min_words`."""
    vocabulary: int
    warnings: tuple[str, ...]

    @property
    def lengths(self) -> np.ndarray:
        return np.count_nonzero(self.x != PADDING, axis=1)


def tokenized(
    texts: Coded, config: DataConfig, load: Callable[[], Tokenizer] | None, *, language_model: bool
) -> Tokenized:
    """Each distinct text is tokenized once."""
    if load is None:
        raise InputError(
            "model.pretrained: text is read with a pretrained model's tokenizer. Name a Hugging "
            "Face model or folder, such as distilgpt2."
        )
    tokenizer = load()
    special = sum(map(len, tokenizer.ends(language_model)))
    most = _most_tokens(config, tokenizer, special)
    words = np.array([len(text.split()) for text in texts.names])
    is_long = words >= (config.min_words or 1)
    if not is_long[texts.codes].any():
        raise ReadError(
            f"no text has {config.min_words} words. Lower data.min_words."
            if words[texts.codes].any()
            else f"every cell of the column {config.text!r} is empty. Check data.text."
        )
    read = [text if kept else "" for text, kept in zip(texts.names, is_long, strict=True)]
    rows, is_cut = token_lists(tokenizer, read, language_model=language_model, most=most)
    lengths = np.array([len(row) for row in rows])
    is_used = is_long & (lengths > special)
    width = config.max_tokens or int(lengths[texts.codes].max())
    if len(texts.codes) * width > MAX_TOKEN_VALUES:
        raise ReadError(
            f"{len(texts.codes):,} texts of up to {width:,} tokens are more than the limit of "
            f"{MAX_TOKEN_VALUES:,} tokens with padding. Lower data.max_tokens, or use fewer texts."
        )
    is_short = (words > 0) & ~is_long
    counts = [int(each[texts.codes].sum()) for each in (~is_used & ~is_short, is_short, is_cut)]
    return Tokenized(
        x=padded([rows[code] for code in texts.codes.tolist()], width),
        texts=tuple(texts.names[code] for code in texts.codes.tolist()),
        group=_groups(read, rows, is_cut, tokenizer, language_model)[texts.codes],
        is_used=is_used[texts.codes],
        vocabulary=tokenizer.vocabulary,
        warnings=_notes(config, most, *counts),
    )


def compared_form(text: str) -> str:
    """What is left of a text when letter case, spacing and punctuation are ignored."""
    text = unicodedata.normalize("NFKC", text).casefold()
    return _NO_LETTER.sub("", text) or "".join(text.split())


def _most_tokens(config: DataConfig, tokenizer: Tokenizer, special: int) -> int:
    limit = min(tokenizer.longest or MAX_TOKENS, MAX_TOKENS)
    if config.max_tokens is None:
        return limit
    if config.max_tokens > limit:
        holder = "the model takes" if limit == tokenizer.longest else "the limit is"
        raise InputError(f"data.max_tokens: {holder} at most {limit:,} tokens a text. Lower it.")
    if config.max_tokens <= special:
        raise InputError(
            f"data.max_tokens: the {special} special tokens around a text leave no room for it. "
            "Raise it."
        )
    return config.max_tokens


def _groups(
    texts: list[str],
    rows: list[np.ndarray],
    is_cut: np.ndarray,
    tokenizer: Tokenizer,
    language_model: bool,
) -> np.ndarray:
    """Texts are copies if their tokens agree, or their `compared_form`, whole or as cut."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    before, after = map(len, tokenizer.ends(language_model))
    first: dict[str | bytes, int] = {}
    links = []
    for at, (text, row) in enumerate(zip(texts, rows, strict=True)):
        keys: list[str | bytes] = [row.tobytes(), compared_form(text)]
        if is_cut[at]:
            own = row[before : len(row) - (0 if language_model else after)]
            keys.append(compared_form(tokenizer.decode(own.tolist())))
        links += [(at, first.setdefault(key, at)) for key in keys]
    graph = coo_array((np.ones(len(links), bool), np.array(links).T), shape=(len(texts),) * 2)
    return np.asarray(connected_components(graph, directed=False)[1], dtype=np.int64)


def _notes(config: DataConfig, most: int, empty: int, short: int, cut: int) -> tuple[str, ...]:
    notes = {
        f"Empty texts were left out: {empty:,}.": empty,
        f"Texts of fewer than {config.min_words} words were left out: {short:,}.": short,
        f"{CUT_NOTE} to {most:,} tokens: {cut:,}. The rest of each is neither trained on "
        "nor attacked, so nothing is known of what it would leak.": cut,
    }
    return tuple(note for note, count in notes.items() if count)
