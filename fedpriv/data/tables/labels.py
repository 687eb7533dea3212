"""Read the columns that every row must fill: the label, the owner and the person."""

from collections.abc import Container, Sequence
from dataclasses import replace

import numpy as np

from fedpriv.data.readers.outcomes import as_numerals
from fedpriv.data.readers.source import Coded, ReadError
from fedpriv.data.tables.categories import Merged, read_categories, stated_names
from fedpriv.data.tables.cells import Cells, among, matches
from fedpriv.data.tables.conditions import Term, readings
from fedpriv.data.tables.matching import as_text as cell_text
from fedpriv.data.tables.numbers import Numbers, mostly_numbers
from fedpriv.data.tables.sheet import Sheet, column_key
from fedpriv.data.tables.spellings import with_zeros
from fedpriv.scenario.schema import DataConfig

_MAX_FRACTIONAL_CLASSES = 20


def gaps(cells: Cells, stated: Sequence[object] = ()) -> np.ndarray:
    """Which texts leave a row without a value."""
    # A dash may be a real value, as a test result is, but not in one row alone.
    is_gap = cells.is_missing | (matches(cells.texts, r"^[-–—.]+$") & (cells.counts == 1))
    return is_gap & ~among(cells.texts, list(stated_names(stated)))


def find_term(text: str, columns: Container[str]) -> Term | None:
    """The column of that name, or else the condition on a column. `columns` holds their keys."""
    return next((term for term in readings(text) if column_key(term.column) in columns), None)


def stated_values(name: str, config: DataConfig) -> Sequence[object]:
    stated = {column_key(each): values for each, values in config.categories.items()}
    return stated.get(column_key(name), ())


def label_gaps(cells: Cells, term: Term, config: DataConfig) -> np.ndarray:
    """Which texts leave a row without a label. A value that the scenario names is never a gap."""
    stated = stated_values(term.column, config)
    is_gap = gaps(cells, (*stated, *term.values))
    if not stated and mostly_numbers([numbers := Numbers.of(cells)]):
        is_gap = is_gap | (numbers.is_missing & ~among(cells.texts, [*map(cell_text, term.values)]))
    return is_gap


def labelled(sheet: Sheet, config: DataConfig) -> Sheet:
    """Without the rows that lack any part of the label, if `data.drop_unlabelled` says so."""
    if not config.drop_unlabelled:
        return sheet
    positions = {column_key(name): at for at, name in enumerate(sheet.names)}
    is_gap = np.zeros(len(sheet.row_numbers), dtype=bool)
    for text in config.label_terms:
        if (term := find_term(text, positions)) and term.column not in sheet.absent:
            cells = Cells.of(sheet, positions[column_key(term.column)], config.missing)
            is_gap |= label_gaps(cells, term, config)[cells.codes]
    if not is_gap.any():
        return sheet
    if is_gap.all():
        raise ReadError(f"{sheet.title} has no row with a label. Check data.label.")
    warning = f"Rows with no label were left out of {sheet.title}: {is_gap.sum():,}."
    return replace(sheet.only(~is_gap), warnings=(*sheet.warnings, warning))


def require_filled(cells: Cells, is_gap: np.ndarray, role: str) -> None:
    if is_gap.any():
        remedy = "set data.drop_unlabelled to true" if role == "label" else "delete the row"
        raise cells.error(is_gap, f"leaves the {role} missing. Fill it in, or {remedy}.")


def read_complete(
    parts: Sequence[Cells], role: str, stated: Sequence[object] = ()
) -> tuple[Coded, Merged]:
    for part in parts:
        require_filled(part, gaps(part, stated), role)
    return read_categories(parts, stated)


def read_labels(
    parts: Sequence[Cells], stated: Sequence[object], *, as_text: bool, classes: bool = True
) -> tuple[Coded, Merged]:
    """The classes are the stated ones in their order, or else those found, sorted."""
    if stated or as_text or not mostly_numbers([Numbers.of(part) for part in parts]):
        parts = with_zeros(parts, stated)
    labels, merged = read_complete(parts, "label", stated)
    if stated:
        for part in parts:
            unlisted = np.zeros(len(part.texts), dtype=bool)
            codes = read_categories([part], stated)[0].codes
            unlisted[part.codes[codes >= len(stated_names(stated))]] = True
            if unlisted.any():
                raise part.error(unlisted, "is not among the label's data.categories. Add it.")
        return labels, merged
    numbers = [Numbers.of(part) for part in parts]
    if as_text or any(each.unit for each in numbers) or not mostly_numbers(numbers):
        return labels.in_order(), merged
    return _numbered(numbers, classes=classes), None


def _numbered(parts: Sequence[Numbers], *, classes: bool) -> Coded:
    """Numeric labels go by their value, so that 1, 1.0 and 1e0 are one class."""
    for part in parts:
        if not part.is_number.all():
            raise part.cells.error(
                ~part.is_number,
                "is not a number, as the other labels are. Correct it, or list the column in "
                "data.categorical.",
            )
    values = [part.values(None, part.cells.sheet.decimal) for part in parts]
    labels = as_numerals(np.concatenate(values))
    for part, own in zip(parts, values, strict=True):
        is_fraction = np.zeros(len(part.cells.texts), dtype=bool)
        is_fraction[part.cells.codes[own != own.round()]] = True
        if classes and is_fraction.any() and len(labels.names) > _MAX_FRACTIONAL_CLASSES:
            raise part.cells.error(
                is_fraction,
                "is a measurement, and a label must be a class. Set data.task to regression, or "
                f"data.label to a condition such as `{part.cells.name} > 1.5` or another column.",
            )
    return labels
