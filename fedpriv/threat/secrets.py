"""The question about planted secrets: which of these endings did the victim's texts have?"""

from dataclasses import dataclass

import numpy as np

from fedpriv.threat.attack import Guess, Question


@dataclass(frozen=True, kw_only=True)
class SecretsQuestion(Question):
    count: int = 16
    """The secrets to plant. Each has a prompt of its own, and is drawn independently."""
    repeats: int = 4
    """How many of the victim's texts hold each secret."""
    prompt: str = "the {} code is"
    """What stands before a secret. `{}` becomes a word that tells it from the others."""
    symbols: tuple[str, ...] = tuple("0123456789")
    length: int = 3
    """A secret is so many `symbols`, each drawn uniformly and written after a space."""
    candidates: int = 1000
    """The most possible secrets to rank for each prompt. A larger space is sampled."""


@dataclass(frozen=True, kw_only=True, eq=False)
class SecretsChallenge:
    prompts: tuple[np.ndarray, ...]
    """The tokens before each secret, from the one that opens a text."""
    candidates: np.ndarray
    """Prompts × candidates × tokens, padded with -1. One of each prompt's was planted."""


@dataclass(frozen=True, kw_only=True, eq=False)
class SecretsGuess(Guess):
    scores: np.ndarray
    """Prompts × candidates; higher means planted."""
    completions: np.ndarray | None = None
    """Prompts × tokens: how a model goes on from each prompt, padded with -1."""
