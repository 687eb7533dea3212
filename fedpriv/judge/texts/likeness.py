"""How much of a text a guess gives. Texts are rows of token numbers, padded with -1."""

from collections.abc import Sequence

import numpy as np

from fedpriv.tasks.tokens import PADDING, padded


def without_ends(rows: np.ndarray, before: Sequence[int], after: Sequence[int]) -> np.ndarray:
    """Each text's own tokens, without the special ones around it where it has those."""
    own = []
    for row in rows:
        tokens = row[row != PADDING].tolist()
        if tokens[: len(before)] == list(before):
            tokens = tokens[len(before) :]
        if after and tokens[-len(after) :] == list(after):
            tokens = tokens[: -len(after)]
        own.append(np.array(tokens, dtype=np.int64))
    return padded(own, max([1, *map(len, own)]))


def lengths(texts: np.ndarray) -> np.ndarray:
    return (texts != PADDING).sum(axis=1)


def rouge_l(texts: np.ndarray, guesses: np.ndarray) -> np.ndarray:
    """Texts × guesses: the F1 score of their longest common subsequence of tokens (Lin 2004)."""
    table, sizes = np.zeros((len(texts), len(guesses))), lengths(texts)
    by_position = np.ascontiguousarray(texts.T)
    for column, guess in enumerate(guesses):
        tokens = guess[guess != PADDING]
        # For each start of each text, the longest subsequence that it shares with the guess so far.
        longest = np.zeros((len(by_position) + 1, len(texts)), dtype=np.int32)
        for token in tokens:
            np.maximum(longest[1:], longest[:-1] + (by_position == token), out=longest[1:])
            np.maximum.accumulate(longest, axis=0, out=longest)
        table[:, column] = 2 * longest[-1] / np.maximum(sizes + len(tokens), 1)
    return table


def coverage(texts: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """The share of each text's tokens that are among the given ones."""
    return np.isin(texts, tokens[tokens != PADDING]).sum(axis=1) / np.maximum(lengths(texts), 1)
