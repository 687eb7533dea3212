"""Bring a site's columns into the common form: their names, values and units.

Each step rewrites a cell by the scenario's rule alone, so no record affects another.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pyarrow as pa

from fedpriv.data.readers.source import ReadError
from fedpriv.data.tables.cells import Cells
from fedpriv.data.tables.matching import ValueIndex, as_text, distinct_values, offer
from fedpriv.data.tables.numbers import Numbers, common_mark, mostly_numbers
from fedpriv.data.tables.sheet import Sheet, column_key, tidy
from fedpriv.errors import InputError
from fedpriv.scenario.keys.data import ConversionConfig
from fedpriv.scenario.schema import DataConfig


def require_column(sheets: Sequence[Sheet], name: str, key: str) -> None:
    """A site's test file need not have every column that its training file has."""
    if all(sheet.position(name) is None for sheet in sheets):
        raise InputError(
            f"{key}: {sheets[0].title} has no column {name!r}. {offer(name, sheets[0].names)}"
        )


def without_columns(sheets: Sequence[Sheet], names: Sequence[str], key: str) -> list[Sheet]:
    for name in names:
        require_column(sheets, name, key)
    dropped = set(map(column_key, names))
    return [
        sheet.with_names(
            {at: name for at, name in enumerate(sheet.names) if column_key(name) not in dropped}
        )
        for sheet in sheets
    ]


def renamed(sheets: Sequence[Sheet], names: Mapping[str, str], key: str) -> list[Sheet]:
    """All at once, so that two columns can swap names."""
    for old, new in names.items():
        if all(sheet.position(old) is None and sheet.position(new) is not None for sheet in sheets):
            raise InputError(
                f"{key}: {sheets[0].title} has no column {old!r}, but has {new!r}. Write the "
                f"file's name first, as in {{{new}: {old}}}, or remove the entry."
            )
        require_column(sheets, old, key)
        if not tidy(new):
            raise InputError(f"{key}.{old}: the new name is empty. Give one, or use drop.")
    common = {column_key(old): tidy(new) for old, new in names.items()}
    found = []
    for sheet in sheets:
        now = [common.get(column_key(name), name) for name in sheet.names]
        first: dict[str, str] = {}
        for old, new in zip(sheet.names, now, strict=True):
            if (other := first.setdefault(column_key(new), old)) != old:
                raise InputError(
                    f"{key}: {other!r} and {old!r} of {sheet.title} would both be named {new!r}. "
                    f"Add one of them to {sheet.key}.drop."
                )
        found.append(replace(sheet, names=tuple(now)))
    return found


def with_absent(sheets: Sequence[Sheet], name: str, key: str) -> list[Sheet]:
    """With an empty column of that name, in the files that lack it."""
    if all(sheet.position(name) is not None for sheet in sheets):
        raise InputError(
            f"{key}: {sheets[0].title} has the column {name!r}. Take it off the list, or, to "
            f"ignore its values, add it to {sheets[0].key}.drop too."
        )
    return [
        sheet if sheet.position(name) is not None else sheet.with_empty(name) for sheet in sheets
    ]


def with_values(
    sheets: Sequence[Sheet], name: str, values: Mapping[str, object], config: DataConfig, key: str
) -> list[Sheet]:
    """All at once, so that two codes can swap. A value that no file has is an error."""
    require_column(sheets, name, key)
    columns = {
        at: Cells.of(sheet, position, config.missing)
        for at, sheet in enumerate(sheets)
        if (position := sheet.position(name)) is not None
    }
    found, used = list(sheets), set()
    for at, cells in columns.items():
        index = ValueIndex(cells)
        places = [(old, index.equal_to(old)) for old in values]
        # Where entries differ only in letter case, each takes the cells that are spelled its way.
        places += [(old, index.spelled_as(old)) for old in values]
        if (shown := cells.displayed()) is not None:
            index = ValueIndex(shown)
            rows = {old: np.isin(shown.codes, index.equal_to(old)) for old in values}
            places = [(old, cells.codes[rows[old]].tolist()) for old in values] + places
        has_commas = any(isinstance(new, float) for new in values.values()) and (
            Numbers.of(cells).likely_mark == ","
            or (cells.sheet.stated_decimal or config.decimal) == ","
        )
        changed = np.full(len(cells.texts), None, dtype=object)
        for old, own in places:
            new = as_text(values[old])
            is_number = isinstance(values[old], float)
            changed[own] = new.replace(".", ",") if has_commas and is_number else new
            used.update([old] if own else [])
        found[at] = _rewritten(cells, shown, changed)
    for old in values:
        if old not in used:
            where = sheets[0].title if len({s.site for s in sheets}) == 1 else "any file"
            raise InputError(
                f"{key}.{name}: no cell of that column in {where} is {old[:60]!r}. "
                f"{offer(old, distinct_values(columns.values()))} Correct the entry, or remove it."
            )
    return found


def _rewritten(cells: Cells, shown: Cells | None, changed: np.ndarray) -> Sheet:
    """`changed` has, for each text, the new one or None."""
    new = pa.array(changed, pa.string()).take(cells.codes)

    def column(own: Cells) -> pa.Array:
        return new.fill_null(own.texts.take(own.codes))

    return cells.sheet.with_column(cells.position, column(cells), shown and column(shown))


def converted(
    sheets: Sequence[Sheet], name: str, rule: ConversionConfig, config: DataConfig, key: str
) -> list[Sheet]:
    require_column(sheets, name, key)
    found = []
    for sheet in sheets:
        if (position := sheet.position(name)) is None:
            found.append(sheet)
            continue
        numbers = Numbers.of(Cells.of(sheet, position, config.missing))
        if not mostly_numbers([numbers]) and not numbers.is_missing.all():
            raise InputError(
                f"{key}.{name}: the column holds no numbers in {sheet.title}. To change its "
                f"values, use {sheet.key}.values."
            )
        likely = None if numbers.evident_mark else _mark_of(sheet, config)
        distinct, codes = np.unique(numbers.values(config.decimal, likely), return_inverse=True)
        with np.errstate(over="ignore"):
            values = (distinct - rule.subtract) * rule.multiply / rule.divide + rule.add
        if np.isinf(values).any():
            raise InputError(f"{key}.{name}: the result is too large to hold. Check the factor.")
        # A result is a number even where it equals a mark for a missing value.
        marks = {str(each) for each in (*config.missing, *sheet.missing)} - {""}
        written = (_written(value) for value in values.tolist())
        texts = pa.array([f"{text}e0" if text in marks else text for text in written], pa.string())
        found.append(sheet.with_column(position, texts.take(codes)))
    return found


def _mark_of(sheet: Sheet, config: DataConfig) -> str | None:
    """The decimal mark that the file's numeric columns show."""
    columns = []
    for position in range(len(sheet.names)):
        try:
            columns.append(Numbers.of(Cells.of(sheet, position, config.missing)))
        except ReadError:
            continue  # Reported when the column is read, unless it is dropped.
    return common_mark(each for each in columns if mostly_numbers([each]))


def _written(value: float) -> str:
    """With no decimal mark, as in 125e-2, so that it reads alike under either.

    Fifteen digits undo the error of the arithmetic: 98.6 °F gives exactly 37.
    """
    if np.isnan(value):
        return ""
    sign, digits, exponent = Decimal(f"{value + 0.0:.15g}").as_tuple()
    whole = "-" * sign + "".join(map(str, digits))
    return f"{whole}e{exponent}" if exponent else whole
