"""Find the numbers and words that stand for a gap in a numeric column."""

import re
from collections.abc import Sequence

import numpy as np

from fedpriv.experiments.starter.columns import Column
from fedpriv.experiments.starter.names import phrase
from fedpriv.experiments.starter.sites.codes import Recode

_MARKS = (-1, -9, -99, -999, -9999, 99, 999, 9999, 99999)
_WORDS = re.compile(r"unk(nown)?|n ?d|refused|pending|not (done|known|measured|recorded|tested)")
_FEWEST_VALUES = 10
_FEWEST_MARKS = 3


def find_gap_marks(column: Column, others: Sequence[Column]) -> list[Recode]:
    """`others` is the same column at the other sites."""
    found = [
        Recode(text, None, "A word for a gap, in a column of numbers.", "seen")
        for text in column.stray
        if _WORDS.fullmatch(phrase(text))
    ]
    if column.numbers is None:
        return found
    for number in (0, *_MARKS):
        is_mark = column.known == number
        if is_mark.sum() < _FEWEST_MARKS:
            continue
        without = [each for each in others if len(each.known) and number not in each.known]
        rest = column.known[~is_mark]
        if len(column.values) <= _FEWEST_VALUES:
            rest = np.concatenate([rest, *(each.known for each in without)])
        if len(np.unique(rest)) < _FEWEST_VALUES or not _lies_apart(number, rest):
            continue
        # A 0 or a large number may be real, as an amount or a cap is, unless sites never have it.
        share = float(is_mark.mean())
        is_absent = share * sum(each.filled for each in without) >= 10
        if number > 0:
            is_absent = is_absent and not any(number in each.known for each in others)
        if number >= 0 and not (is_absent or (number and not others)):
            continue
        evidence = (
            f"{share:.1%} of the rows have it, and the others run from {rest.min():g} to "
            f"{rest.max():g}."
        )
        is_likely = number < -1 or (number == -1 and not column.is_whole) or is_absent
        found.append(Recode(str(number), None, evidence, "guess" if is_likely else "question"))
    return found


def _lies_apart(number: float, rest: np.ndarray) -> bool:
    low, first, third, high = np.quantile(rest, [0.005, 0.25, 0.75, 0.995])
    if number < 0:
        return bool(rest.min() >= 0 or number < low - 3 * (high - low))
    if number == 0:
        return bool(rest.min() > 0 and first > 2.5 * (third - first))
    return bool(number > 2 * rest.max())
