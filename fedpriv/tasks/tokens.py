"""Texts as rows of token numbers, and what fedpriv needs of a model's tokenizer."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

PADDING = -1
"""Fills a row after its text's last token."""
_CHARACTERS_A_TOKEN = 12
"""A long text is first tokenized up to so many characters for each token that fits."""
_AT_ONCE = 4096


class Tokenizer(Protocol):
    @property
    def vocabulary(self) -> int:
        """Every token's number is below this."""

    @property
    def longest(self) -> int | None:
        """The most tokens that the model takes, if it has a limit."""

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Each text's own tokens. The name of a special token within a text is plain text."""

    def decode(self, tokens: Sequence[int]) -> str: ...

    def ends(self, language_model: bool) -> tuple[Sequence[int], Sequence[int]]:
        """The special tokens that stand before a text, and those that stand after it."""


def to_tokens(
    tokenizer: Tokenizer, texts: Sequence[str], *, language_model: bool, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """A padded int64 row of `width` tokens for each text, and a mask of those that were cut."""
    rows, is_cut = token_lists(tokenizer, texts, language_model=language_model, most=width)
    return padded(rows, width), is_cut


def token_lists(
    tokenizer: Tokenizer, texts: Sequence[str], *, language_model: bool, most: int
) -> tuple[list[np.ndarray], np.ndarray]:
    """Each text's tokens with the special ones, and a mask of the texts that were cut to `most`.

    A language model is not taught that a text ends where it was cut. A classifier gets its closing
    tokens in any case, since it may read its answer from them.
    """
    before, after = map(list, tokenizer.ends(language_model))
    room = most - len(before) - (0 if language_model else len(after))
    rows, is_cut = [], []
    for start in range(0, len(texts), _AT_ONCE):
        for own in _first_tokens(tokenizer, texts[start : start + _AT_ONCE], room):
            rows.append(np.array((before + own[:room] + after)[:most], dtype=np.int32))
            is_cut.append(len(own) > room)
    return rows, np.array(is_cut, dtype=bool)


def padded(rows: Sequence[np.ndarray], width: int) -> np.ndarray:
    x = np.full((len(rows), width), PADDING, dtype=np.int64)
    for row, tokens in zip(x, rows, strict=True):
        row[: len(tokens)] = tokens
    return x


def _first_tokens(tokenizer: Tokenizer, texts: Sequence[str], room: int) -> list[list[int]]:
    """Each text's tokens, or at least `room` + 1 of them. The end of a long text is not read."""
    heads = [_head(text, _CHARACTERS_A_TOKEN * (room + 8)) for text in texts]
    found = tokenizer.encode(heads)
    for at, (head, text) in enumerate(zip(heads, texts, strict=True)):
        if len(head) < len(text) and len(found[at]) < room + 8:
            (found[at],) = tokenizer.encode([text])
    return found


def _head(text: str, characters: int) -> str:
    """The text up to a space, so that no word is split otherwise than in the whole text."""
    end = text.find(" ", characters)
    return text if end < 0 else text[:end]
