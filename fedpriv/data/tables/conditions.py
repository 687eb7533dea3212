"""Conditions on one column, such as `num > 0` or `stage in [III, IV]`. No code is ever run."""

import csv
import math
import operator
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from fedpriv.errors import InputError

COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_COMPARISON = re.compile(r">=|<=|==|!=|<>|[=<>≥≤≠]")
_LIST = re.compile(r"\s(not\s+)?in\s*[\[({](.*)[\])}]\s*$", re.IGNORECASE)
_PLAIN = {"=": "in", "==": "in", "!=": "not in", "<>": "not in", "≠": "not in"}
_PLAIN |= {"≥": ">=", "≤": "<="}


@dataclass(frozen=True)
class Term:
    """A column as it is, or a condition on it."""

    text: str
    column: str
    operator: str = ""
    """One of `<`, `<=`, `>`, `>=`, `in` and `not in`. Empty for a column as it is."""
    values: tuple[str, ...] = ()

    def numbers(self, key: str) -> list[float]:
        """The values as numbers. `key` is where the scenario has the condition."""
        try:
            numbers = [float(value) for value in self.values]
        except ValueError:
            numbers = [math.nan]
        if not all(map(math.isfinite, numbers)):
            raise InputError(
                f"{key}: {self.text!r} does not end in a number. Write one comparison, with a "
                f"point for decimals, as in `{self.column} > 0.5`; or a list of values, as in "
                f"`{self.column} in [1, 2]`."
            )
        return numbers


def readings(text: str) -> list[Term]:
    """Every way to read the text, the longest column name first: a name may itself hold a `>`."""
    found = [Term(text, text)]
    if match := _LIST.search(text):
        listed = next(csv.reader([" ".join(match[2].split())], skipinitialspace=True), [])
        word = "not in" if match[1] else "in"
        found.append(Term(text, _bare(text[: match.start()]), word, tuple(map(_bare, listed))))
    for match in _COMPARISON.finditer(text):
        column, value = _bare(text[: match.start()]), _bare(text[match.end() :])
        found.append(Term(text, column, _PLAIN.get(match[0], match[0]), (value,)))
    usable = (term for term in found if term.column or not term.operator)
    return sorted(usable, key=lambda term: -len(term.column))


def possible_columns(terms: str | Sequence[str] | None) -> Collection[str]:
    """The names of the columns that these terms could be about."""
    texts = [terms] if isinstance(terms, str) else terms or ()
    return [term.column for text in texts for term in readings(text)]


def _bare(text: str) -> str:
    text = text.strip()
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"`" else text
