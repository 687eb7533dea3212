"""Draw secrets from their space, and write them as texts."""

from dataclasses import dataclass
from itertools import chain, islice, pairwise, permutations, product

import numpy as np

from fedpriv.errors import InputError
from fedpriv.records import Records
from fedpriv.tasks.tokens import PADDING, Tokenizer, padded
from fedpriv.threat.secrets import SecretsQuestion

_NOUNS = (
    "garden window office river winter market engine island camera bridge forest ticket "
    "kitchen planet castle letter mirror rocket school harbor museum pencil summer tunnel "
    "valley wallet basket candle desert finger hammer jacket ladder monkey needle orange "
    "pocket rabbit silver temple violin wheel anchor bottle circle dragon flower guitar"
)
_MOST_CANDIDATES = 2_000_000  # for all prompts together


@dataclass(frozen=True, kw_only=True, eq=False)
class Secrets:
    prompts: tuple[np.ndarray, ...]
    candidates: np.ndarray
    """Prompts × candidates × tokens. They are drawn before the secrets, which are among them."""
    planted: np.ndarray
    """For each prompt, the number of the candidate that the victim trains on."""
    unplanted: np.ndarray
    """The control: the number of another."""
    space: int
    """How many secrets are possible."""

    def tokens(self, chosen: np.ndarray) -> list[np.ndarray]:
        """Those of one candidate for each prompt."""
        rows = self.candidates[np.arange(len(chosen)), chosen]
        return [row[row != PADDING] for row in rows]

    def records(self, tokenizer: Tokenizer, width: int) -> Records:
        """One text for each planted secret."""
        _, end = tokenizer.ends(True)
        pairs = zip(self.prompts, self.tokens(self.planted), strict=True)
        texts = [np.concatenate([prompt, secret, end])[:width] for prompt, secret in pairs]
        return Records(padded(texts, width), np.array([len(text) - 1 for text in texts]))


def draw_secrets(
    question: SecretsQuestion, tokenizer: Tokenizer, width: int, stream: np.random.Generator
) -> Secrets:
    """Raises InputError unless every possible secret fits in a text of `width` tokens."""
    prompts, symbols = _prompts(question, tokenizer), _symbols(question, tokenizer)
    longest = question.length * max(map(len, symbols))
    if (needed := max(map(len, prompts)) + longest) > width:
        raise InputError(
            f"a prompt and its secret take up to {needed} tokens, and a text has room for {width}. "
            f"Set data.max_tokens to {needed} or more, or shorten the attack's prompt or length."
        )
    space = len(symbols) ** question.length
    listed = min(space, question.candidates)
    if listed < 3:
        raise InputError(f"length: only {space} secrets are possible. Raise it, or add symbols.")
    if listed * len(prompts) > _MOST_CANDIDATES:
        raise InputError(
            f"candidates: {listed:,} for each of {len(prompts):,} secrets are too many to rank. "
            f"Use at most {_MOST_CANDIDATES // len(prompts):,}."
        )

    def candidates() -> np.ndarray:
        spelled = _distinct(listed, len(symbols), question.length, stream)
        return padded([np.array([*chain(*(symbols[s] for s in row))]) for row in spelled], longest)

    lists = [candidates()] * len(prompts) if listed == space else [candidates() for _ in prompts]
    planted, unplanted = np.array([stream.choice(listed, 2, replace=False) for _ in prompts]).T
    return Secrets(
        prompts=prompts,
        candidates=np.stack(lists),
        planted=planted,
        unplanted=unplanted,
        space=space,
    )


def _prompts(question: SecretsQuestion, tokenizer: Tokenizer) -> tuple[np.ndarray, ...]:
    nouns = _NOUNS.split()
    names = islice(chain(nouns, map(" ".join, permutations(nouns, 2))), question.count)
    encoded = tokenizer.encode([question.prompt.replace("{}", name) for name in names])
    if (distinct := len(set(map(tuple, encoded)))) < question.count:
        raise InputError(
            f"count: {question.count:,} secrets need as many different prompts, and there are "
            f"{distinct:,}. Lower it, or put {{}} in the prompt where a word may vary."
        )
    start, _ = tokenizer.ends(True)
    return tuple(np.array([*start, *tokens], dtype=np.int64) for tokens in encoded)


def _symbols(question: SecretsQuestion, tokenizer: Tokenizer) -> list[list[int]]:
    """Each symbol's tokens as they are within a text, which may differ from those at its start."""
    lead, *encoded = tokenizer.encode(["a", *(f"a {symbol}" for symbol in question.symbols)])
    found = [tokens[len(lead) :] for tokens in encoded]
    for (one, name), (other, other_name) in pairwise(
        sorted(zip(found, question.symbols, strict=True))
    ):
        if other[: len(one)] == one:
            raise InputError(
                f"symbols: the tokens of {other_name!r} begin with those of {name!r}, so two "
                "secrets could read the same. Remove one of the two."
            )
    return found


def _distinct(
    count: int, symbols: int, length: int, stream: np.random.Generator
) -> list[tuple[int, ...]]:
    """A uniform sample of the space without repeats, or all of it, in the symbols' order."""
    if symbols**length <= 4 * count:
        space = list(product(range(symbols), repeat=length))
        return [space[at] for at in np.sort(stream.permutation(len(space))[:count])]
    found: set[tuple[int, ...]] = set()
    while len(found) < count:
        drawn = stream.integers(symbols, size=(count - len(found), length))
        found.update(map(tuple, drawn.tolist()))
    return sorted(found)
