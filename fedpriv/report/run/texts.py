"""Guessed text beside the real text, with the words that they share."""

import re
import unicodedata
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import TypeGuard

from fedpriv.report.run.files import AttackFiles

MOST_ROWS = 40
MOST_TOKENS = 300
_LONGEST = 600
_FIELDS = ("real", "guess", "result")
_PIECES = re.compile(r"\s*(?:\w+|\S)|\s+")
_CHANGES_DIRECTION = frozenset("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")

Marked = list[tuple[str, bool]]
"""The parts of a text, and for each whether the other text has it too."""


@dataclass(frozen=True)
class Pair:
    real: Marked
    guess: Marked
    result: str


@dataclass(frozen=True)
class Comparison:
    pairs: list[Pair]
    """The first of the `total`."""
    total: int


def read_comparison(files: AttackFiles) -> Comparison | None:
    rows = [row for row in files.items("comparison") if _is_pair(row)]
    pairs = [_pair(*(visible(row[name]) for name in _FIELDS)) for row in rows[:MOST_ROWS]]
    return Comparison(pairs, len(rows)) if pairs else None


def read_tokens(files: AttackFiles) -> list[str]:
    tokens = (each for each in files.items("tokens") if isinstance(each, str))
    return [visible(each).strip() or "␣" for each in tokens]


def visible(text: str) -> str:
    """Cut to length, with an escape for each character that would hide or reorder others."""
    shown = "".join(ascii(c)[1:-1] if _is_hidden(c) else c for c in text[:_LONGEST])
    return shown + "…" * (len(text) > _LONGEST)


def _is_hidden(character: str) -> bool:
    return character in _CHANGES_DIRECTION or unicodedata.category(character) in ("Cc", "Cs")


def _is_pair(row: object) -> TypeGuard[dict[str, str]]:
    return isinstance(row, dict) and all(isinstance(row.get(name), str) for name in _FIELDS)


def _pair(real: str, guess: str, result: str) -> Pair:
    ours, theirs = _PIECES.findall(real), _PIECES.findall(guess)
    words = ([piece.strip() for piece in pieces] for pieces in (ours, theirs))
    steps = SequenceMatcher(None, next(words), next(words), autojunk=False).get_opcodes()
    return Pair(
        [("".join(ours[a:b]), kind == "equal") for kind, a, b, _, _ in steps if a < b],
        [("".join(theirs[a:b]), kind == "equal") for kind, _, _, a, b in steps if a < b],
        result,
    )
