"""Read the columns that every row must fill: the label, the owner and the person."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedpriv.data.readers.source import Coded, ReadError
from fedpriv.data.tables.categories import Merged, read_categories, stated_names
from fedpriv.data.tables.cells import Cells, among, matches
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


def stated_labels(config: DataConfig) -> Sequence[object]:
    stated = {column_key(name): values for name, values in config.categories.items()}
    return stated.get(column_key(str(config.label)), ())


def labelled(sheet: Sheet, config: DataConfig) -> Sheet:
    """Without the rows that have no label, if `data.drop_unlabelled` says so."""
    if not config.drop_unlabelled or (position := sheet.position(config.label)) is None:
        return sheet
    cells = Cells.of(sheet, position, config.missing)
    is_gap = gaps(cells, stated_labels(config))
    if mostly_numbers([numbers := Numbers.of(cells)]) and not stated_labels(config):
        is_gap = is_gap | numbers.is_missing
    if not (count := cells.rows_with(is_gap)):
        return sheet
    if count == len(cells.codes):
        raise ReadError(f"{sheet.title} has no row with a label. Check data.label.")
    warning = f"Rows with no label were left out of {sheet.title}: {count:,}."
    return replace(sheet.only(~is_gap[cells.codes]), warnings=(*sheet.warnings, warning))


def read_complete(
    parts: Sequence[Cells], role: str, stated: Sequence[object] = ()
) -> tuple[Coded, Merged]:
    for part in parts:
        if (is_gap := gaps(part, stated)).any():
            remedy = "set data.drop_unlabelled to true" if role == "label" else "delete the row"
            raise part.error(is_gap, f"leaves the {role} missing. Fill it in, or {remedy}.")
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
    distinct, codes = np.unique(np.concatenate(values), return_inverse=True)
    for part, own in zip(parts, values, strict=True):
        is_fraction = np.zeros(len(part.cells.texts), dtype=bool)
        is_fraction[part.cells.codes[own != own.round()]] = True
        if classes and is_fraction.any() and len(distinct) > _MAX_FRACTIONAL_CLASSES:
            raise part.cells.error(
                is_fraction,
                "is a measurement, and a label must be a class. Group the values into a few "
                "classes, or set data.label to another column.",
            )
    return Coded(codes, tuple(str(value).removesuffix(".0") for value in distinct.tolist()))
