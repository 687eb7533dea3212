"""Give one column the same spelling in every file, where files save the same value differently.

A column that is spelled in one way throughout is never changed.
"""

import re
from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from fedpriv.data.readers.outcomes import TRUTHS
from fedpriv.data.readers.source import folded
from fedpriv.data.tables.categories import stated_names, without_point
from fedpriv.data.tables.cells import Cells, matches
from fedpriv.data.tables.numbers import Numbers

_SIGNS = "%$€£¥"
_NUMERAL = r"^-?\d{1,18}(\.\d{1,9})?$"
_PADDED = r"^-?0\d+(\.\d+)?$|^-?\d+\.(\d+0|0\d*0)$"


def as_displayed(parts: Sequence[Cells]) -> list[Cells]:
    """Take a workbook's cells as it shows them, where other cells are written that way.

    A workbook stores 12.25% as 0.1225, and P00001 as 1 under a format. A CSV file saved from it
    holds what was shown, and one saved by a program holds what was stored.
    """
    shown = [part.displayed() for part in parts]
    if all(each is None for each in shown):
        return list(parts)
    written = set().union(*map(_signs, parts))
    disagree = len({signs for each in shown if each and (signs := _signs(each))}) > 1
    chosen = list(parts)
    for at, (part, each) in enumerate(zip(parts, shown, strict=True)):
        if each is not None:
            others = set().union(*(_texts(other) for other in parts if other is not part))
            is_met = len(others & _texts(each)) > len(others & _texts(part))
            if is_met or (_signs(each) and (written or disagree)):
                chosen[at] = each
    return chosen


def in_one_spelling(
    parts: Sequence[Cells], stated: Sequence[object] = ()
) -> tuple[list[Cells], list[str]]:
    """Yes and no in the first pair of `TRUTHS` that is used, with a warning if any were changed."""
    used = [_truth_pairs(part) for part in parts]
    pairs = [pair for pair in TRUTHS if any(pair in own for own in used)]
    if len(pairs) < 2:
        return list(parts), []
    spelling = {_word(text): without_point(text) for part in parts for text in _texts(part)}
    if any(spelling.keys() <= set(pair) for pair in TRUTHS):
        return list(parts), []
    listed = {folded(name): name for name in stated_names(stated)}
    wanted = [pair for pair in TRUTHS if listed.keys() >= set(pair)]
    if wanted[1:]:
        return list(parts), []
    no, yes = ((spelling | listed).get(word, word) for word in (wanted or pairs)[0])
    rewritten = []
    changes: dict[str, str] = {}
    for part, own in zip(parts, used, strict=True):
        meaning = {word: to for pair in own for word, to in zip(pair, (no, yes), strict=True)}
        words = {text: meaning[_word(text)] for text in _texts(part) if _word(text) in meaning}
        changes |= {text: to for text, to in words.items() if _word(text) != folded(to)}
        rewritten.append(part.rewritten(words))
    described = ", ".join(f"{text!r} as {to!r}" for text, to in sorted(changes.items())[:6])
    warning = f"Column {parts[0].name!r} spells yes and no in several ways. Read {described}."
    return rewritten, [warning] if changes else []


def with_zeros(parts: Sequence[Cells], stated: Sequence[object] = ()) -> list[Cells]:
    """Give codes such as 02134 their zeros back in the files that stored them as numbers."""
    is_padded = [matches(part.texts, _PADDED).any() for part in parts]
    if all(is_padded) or not any(is_padded):
        return list(parts)
    listed = stated_names(stated)
    spellings: dict[Decimal, set[str]] = {}
    for part, padded in zip(parts, is_padded, strict=True):
        for text in _numerals(part) if padded else ():
            spellings.setdefault(Decimal(text), set()).add(text)
    # Where 01 and 1 are both codes, nothing says which one the number 1 was.
    code = {number: texts.pop() for number, texts in spellings.items() if len(texts) == 1}
    return [
        part
        if padded
        else part.rewritten(
            {
                text: code.get(Decimal(text), text)
                for text in _numerals(part)
                if without_point(text) not in listed
            }
        )
        for part, padded in zip(parts, is_padded, strict=True)
    ]


def in_percent(
    parts: Sequence[Numbers], values: Sequence[np.ndarray]
) -> tuple[list[np.ndarray], list[str]]:
    """Each file's values, with fractions multiplied by 100 where other files hold percentages."""
    if len(parts) < 2:
        return list(values), []
    sizes = [_typical(own) for own in values]
    is_formatted = [(each := p.cells.displayed()) and "%" in _signs(each) for p in parts]
    marked = [size for part, size in zip(parts, sizes, strict=True) if part.unit == "%" and size]
    scaled, warnings = list(values), []
    for at, (part, size) in enumerate(zip(parts, sizes, strict=True)):
        others = marked or (sizes if is_formatted[at] else [])
        if size and not part.unit and any(30 < other / size < 300 for other in others):
            distinct, index = np.unique(values[at], return_inverse=True)
            # Rounding undoes the error of multiplying, so that 0.1311 gives exactly 13.11.
            scaled[at] = np.array([float(f"{100 * each:.15g}") for each in distinct])[index]
            warnings.append(
                f"Column {part.cells.name!r} holds fractions in {part.cells.sheet.title} and "
                "percentages in another file. The fractions were multiplied by 100."
            )
    return scaled, warnings


def _typical(values: np.ndarray) -> float:
    sizes = np.abs(values[np.abs(values) > 0])
    return float(np.quantile(sizes, 0.5, method="lower")) if len(sizes) else 0.0


def _texts(cells: Cells) -> set[str]:
    return set(cells.texts.filter(~cells.is_missing).to_pylist())


def _numerals(cells: Cells) -> list[str]:
    return list(cells.texts.filter(matches(cells.texts, _NUMERAL) & ~cells.is_missing).to_pylist())


def _signs(cells: Cells) -> frozenset[str]:
    return frozenset(sign for sign in _SIGNS if matches(cells.texts, re.escape(sign)).any())


def _word(text: str) -> str:
    return folded(without_point(text))


def _truth_pairs(cells: Cells) -> list[tuple[str, str]]:
    """The pairs of words for no and yes that one file's column uses."""
    if len(cells.texts) > 30:
        return []
    words = set(map(_word, _texts(cells)))
    whole = [pair for pair in TRUTHS if words >= set(pair)]
    # Among other numbers, 0 and 1 are counts or codes; among other letters, so are N and Y.
    others = words.difference(*whole)
    if any(re.match(r"-?\d", word) for word in others) or len(others) > 2:
        return []
    # Alone, F may mean female, and 1 may be the first of the codes 1 and 2.
    if len(words) == 1 and not words & {"f", "1"}:
        return [pair for pair in TRUTHS if words < set(pair)][:1]
    return whole
