"""Read labels that are more than a column of classes: numbers, events, and conditions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedpriv.data.readers.outcomes import TRUTH_WORDS, Cell, as_numerals
from fedpriv.data.readers.source import Coded, folded
from fedpriv.data.tables.categories import without_point
from fedpriv.data.tables.cells import Cells
from fedpriv.data.tables.conditions import COMPARISONS, Term
from fedpriv.data.tables.fields import read_numbers
from fedpriv.data.tables.labels import label_gaps, read_complete, require_filled
from fedpriv.data.tables.matching import SLIP, ValueIndex, distinct_values, nearest, offer
from fedpriv.data.tables.numbers import Numbers, mostly_numbers
from fedpriv.errors import InputError
from fedpriv.scenario.schema import DataConfig

_RARE = 0.01
_MOST_COMPARED = 1000


def read_outcome(
    term: Term,
    parts: Sequence[Cells],
    kind: Cell,
    config: DataConfig,
    marks: Sequence[str | None],
) -> tuple[Coded, tuple[str, ...]]:
    """One column of the label, and any warnings. `marks` are the files' decimal marks."""
    key = "data.event" if term.text == config.event else "data.label"
    if term.operator and kind in ("number", "time"):
        raise InputError(
            f"{key}: {term.text!r} is true or false, and task: {config.task} needs a number. "
            f"Name the column alone, as {term.column!r}."
        )
    for part in parts:
        require_filled(part, label_gaps(part, term, config), "label")
    numbers = [Numbers.of(part) for part in parts]
    warnings: tuple[str, ...] = ()
    if term.operator in COMPARISONS:
        values, warnings = _numbers(numbers, config, marks, f"{term.text!r} needs")
        values = COMPARISONS[term.operator](values, term.numbers(key)[0])
    elif term.operator:
        values = _is_listed(term, parts, key) == (term.operator == "in")
        warnings = _near_misses(term, parts)
    elif kind == "truth":
        values = np.concatenate([_truths(part, key) for part in parts])
    elif kind != "any" or mostly_numbers(numbers):
        values, warnings = _numbers(numbers, config, marks, f"task: {config.task} needs")
    else:
        return read_complete(parts, "label")[0].in_order(), ()
    if kind == "time":
        _refuse_negative(parts, values)
    if term.operator and values.min() == values.max():
        raise InputError(
            f"{key}: {term.text!r} holds for {'every' if values[0] else 'no'} record. "
            f"{offer('', distinct_values(parts)).replace('It', 'The column', 1)} "
            "Correct the condition."
        )
    return as_numerals(values), warnings


def _numbers(
    parts: Sequence[Numbers], config: DataConfig, marks: Sequence[str | None], reason: str
) -> tuple[np.ndarray, tuple[str, ...]]:
    for part in parts:
        if not part.is_number.all():
            raise part.cells.error(
                ~part.is_number,
                f"is not a number, which {reason}. Correct it, give its number in "
                f"{part.cells.sheet.key}.values, or add it to data.missing and set "
                "data.drop_unlabelled to true.",
            )
    read = read_numbers(parts, config.decimal, marks, None)
    return read.values, read.warnings


def _is_listed(term: Term, parts: Sequence[Cells], key: str) -> np.ndarray:
    found = np.zeros(sum(len(part.codes) for part in parts), dtype=bool)
    indices = [(part.codes, ValueIndex(part)) for part in parts]
    for value in term.values:
        rows = np.concatenate([np.isin(codes, index.equal_to(value)) for codes, index in indices])
        if not rows.any():
            raise InputError(
                f"{key}: no cell of the column {parts[0].name!r} is {value[:60]!r}. "
                f"{offer(value, distinct_values(parts))} Correct the condition."
            )
        found |= rows
    return found


def _near_misses(term: Term, parts: Sequence[Cells]) -> tuple[str, ...]:
    """A warning, if a rare cell holds or nearly spells a listed word, and so may be meant as it."""
    words = [folded(value) for value in term.values if sum(map(str.isalpha, value)) >= 4]
    for part in parts if words else ():
        is_rare = part.counts <= max(1, _RARE * len(part.codes))
        for text in part.texts.filter(is_rare)[:_MOST_COMPARED].to_pylist():
            if folded(text) not in map(folded, term.values) and (
                any(word in folded(text) for word in words) or nearest(text, words, SLIP)
            ):
                return (
                    f"Column {part.name!r} of {part.sheet.title} has {text[:40]!r}, which is not "
                    f"among the values of `{term.text}`. If it means one of them, map it with "
                    f"{part.sheet.key}.values.",
                )
    return ()


def _truths(cells: Cells, key: str) -> np.ndarray:
    """For each row, 1 for yes and 0 for no."""
    words = [folded(without_point(text)) for text in cells.texts.to_pylist()]
    values = np.array([TRUTH_WORDS.get(word, np.nan) for word in words])
    numbers = Numbers.of(cells)
    as_number = numbers.by_mark[numbers.likely_mark]
    values = np.where(np.isin(as_number, (0, 1)), as_number, values)
    if (is_other := np.isnan(values)).any():
        example = cells.texts[int(cells.codes[is_other[cells.codes].argmax()])].as_py()[:40]
        raise cells.error(
            is_other,
            f"is neither yes nor no, nor 1 or 0. Say in {key} which values count, as in "
            f"`{cells.name} == {example}` or `{cells.name} > 0`.",
        )
    return values[cells.codes]


def _refuse_negative(parts: Sequence[Cells], times: np.ndarray) -> None:
    ends = np.cumsum([len(part.codes) for part in parts])
    for part, own in zip(parts, np.split(times, ends[:-1]), strict=True):
        if (own < 0).any():
            raise part.error(
                np.bincount(part.codes[own < 0], minlength=len(part.texts)) > 0,
                "is a negative time. Correct it, or add it to data.missing and set "
                "data.drop_unlabelled to true.",
            )


def as_classes(outcome: Coded) -> Coded:
    """A condition's 0 and 1, as a classifier's classes."""
    return replace(outcome, names=("no", "yes"))
