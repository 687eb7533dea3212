"""Read a column's cells as categories, across files and spellings."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from fedpriv.data.readers.source import Coded, folded
from fedpriv.data.tables.cells import Cells
from fedpriv.data.tables.sheet import tidy

Merged = tuple[str, str] | None
"""Two spellings that were taken as one category, if any were."""

_WHOLE_WITH_POINT = re.compile(r"(-?\d+)[.,]0")


def read_categories(parts: Sequence[Cells], stated: Sequence[object] = ()) -> tuple[Coded, Merged]:
    """Each row's category, or -1 where it is missing.

    A category goes by its commonest spelling. Stated categories keep their own spelling and come
    first, and two of them stay apart even if only their letter case differs.
    """
    exact = stated_names(stated)
    texts = [[without_point(text) for text in part.texts.to_pylist()] for part in parts]
    rows: Counter[str] = Counter()
    for part, own in zip(parts, texts, strict=True):
        for text, count, missing in zip(own, part.counts.tolist(), part.is_missing, strict=True):
            if not missing or text in exact:
                rows[text] += count
    spelling = {folded(text): text for text in reversed(exact)}
    name = dict(zip(exact, exact, strict=True))
    merged = None
    for text, _ in rows.most_common():
        if text not in name:
            name[text] = spelling.setdefault(folded(text), text)
            if name[text] != text and name[text] in rows:
                merged = merged or (name[text], text)
    names = (*exact, *sorted(set(name.values()).difference(exact), key=folded))
    number = {text: place for place, text in enumerate(names)}
    codes = [
        np.array([number[name[text]] if text in name else -1 for text in own])[part.codes]
        for part, own in zip(parts, texts, strict=True)
    ]
    return Coded(np.concatenate(codes), names), merged


def stated_names(stated: Sequence[object]) -> dict[str, None]:
    """The distinct values of a list in `data.categories`, in order."""
    return dict.fromkeys(without_point(tidy(str(each))) for each in stated)


def without_point(text: str) -> str:
    """A column with a gap makes pandas write the code 12 as 12.0."""
    match = _WHOLE_WITH_POINT.fullmatch(text) if text.endswith((".0", ",0")) else None
    return match[1] if match else text
