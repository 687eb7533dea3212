"""Decide what each feature column holds, and read its values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedpriv.data.readers.source import Field
from fedpriv.data.tables.categories import Merged, read_categories, stated_names
from fedpriv.data.tables.cells import Cells
from fedpriv.data.tables.dates import century_warning, days, holds_dates
from fedpriv.data.tables.numbers import Numbers, common_mark, mostly_numbers
from fedpriv.data.tables.sheet import column_key
from fedpriv.data.tables.spellings import in_percent, with_zeros
from fedpriv.scenario.schema import DataConfig

_FEWEST_QUANTITIES = 15
_MOST_WORDS_FOR_A_GAP = 3


@dataclass(frozen=True, eq=False)
class FieldValues:
    field: Field
    values: np.ndarray
    warnings: tuple[str, ...] = ()


def read_fields(
    columns: dict[str, list[Cells]], config: DataConfig, marks: Sequence[str | None] = ()
) -> tuple[list[FieldValues], Sequence[str | None]]:
    """`columns` gives, for each column's key, its cells in each file.

    Also returns each file's decimal mark, which these columns show unless `marks` gives it.
    """
    stated = {column_key(name): values for name, values in config.categories.items()}
    ranges = {column_key(name): (low, high) for name, (low, high) in config.ranges.items()}
    categorical = {*map(column_key, config.categorical), *stated}
    numeric, dated, hints = {}, set(), {}
    for key, parts in columns.items():
        if key not in categorical:
            numbers = [Numbers.of(part) for part in parts]
            if key not in ranges and _is_dated(numbers):
                dated.add(key)
            elif mostly_numbers(numbers) or key in ranges:
                numeric[key] = numbers
            else:
                hints[key] = _gap_hint(numbers)
    files = range(len(next(iter(columns.values()))))
    marks = marks or [common_mark(each[file] for each in numeric.values()) for file in files]

    fields = []
    for key, parts in columns.items():
        if key in numeric:
            fields.append(read_numbers(numeric[key], config.decimal, marks, ranges.get(key)))
        elif key in dated:
            values = np.concatenate(
                [days(part, part.sheet.date_order or config.date_order) for part in parts]
            )
            field = Field(name=parts[0].name, reading="date")
            fields.append(FieldValues(field, values, century_warning(parts, values)))
        else:
            read = _categorical(parts, stated.get(key, ()))
            fields.append(replace(read, warnings=read.warnings + hints.get(key, ())))
        sites = [part.sheet.site for part in parts if part.name in part.sheet.absent]
        field = replace(fields[-1].field, absent_at=tuple(filter(None, sites)))
        fields[-1] = replace(fields[-1], field=field)
    return fields, marks


def merge_warning(name: str, merged: Merged) -> tuple[str, ...]:
    if merged is None:
        return ()
    return (
        f"Column {name!r}: spellings such as {merged[0]!r} and {merged[1]!r} were read as one "
        "value. To keep them apart, list both in data.categories.",
    )


def _is_dated(parts: Sequence[Numbers]) -> bool:
    """Numbers in one file, such as 20240131, do not outvote the dates in another."""
    texts = [part.cells for part in parts if not mostly_numbers([part])]
    return holds_dates(texts)


def _gap_hint(parts: Sequence[Numbers]) -> tuple[str, ...]:
    """A warning, if a few words such as `not measured` outnumber a column's many numbers."""
    words: set[str] = set()
    numbers: set[str] = set()
    for part in parts:
        words.update(part.cells.texts.filter(~part.is_number & ~part.is_missing)[:100].to_pylist())
        numbers.update(part.cells.texts.filter(part.is_number)[:100].to_pylist())
    if len(words) > _MOST_WORDS_FOR_A_GAP or len(numbers) < _FEWEST_QUANTITIES:
        return ()
    listed = ", ".join(repr(word[:40]) for word in sorted(words))
    return (
        f"Column {parts[0].cells.name!r} holds many numbers, but was read as categories, since "
        f"most of its cells are {listed}. If that marks a gap, add it to data.missing; otherwise "
        "list the column in data.categorical.",
    )


def read_numbers(
    parts: Sequence[Numbers],
    decimal: str | None,
    marks: Sequence[str | None],
    bounds: tuple[float, float] | None,
) -> FieldValues:
    name = parts[0].cells.name
    units = [part for part in parts if part.unit]
    for part in units:
        if part.unit != units[0].unit:
            raise part.cells.error(
                part.is_number,
                f"is not in {units[0].unit!r}, as {units[0].cells.sheet.title} is. Use one unit"
                + (f", or set {part.cells.sheet.key}.convert." if part.cells.sheet.site else "."),
            )
    by_file, warnings = in_percent(
        parts, [part.values(decimal, mark) for part, mark in zip(parts, marks, strict=True)]
    )
    bare = [part for part in parts if not part.unit and part.is_number.any()]
    # A workbook's cell may show its sign, and `in_percent` has compared percentages.
    bare = [part for part in bare if part.cells.displayed() is None]
    if units and bare and units[0].unit != "%":
        warnings.append(
            f"Column {name!r} is in {units[0].unit!r} in {units[0].cells.sheet.title}, and has no "
            f"unit in {bare[0].cells.sheet.title}. It was read as {units[0].unit!r} in both."
        )
    values = np.concatenate(by_file)
    reading = f"number in {units[0].unit}" if units else "number"
    if bounds and (outside := int(((values < bounds[0]) | (values > bounds[1])).sum())):
        warnings.append(
            f"Column {name!r}: {outside:,} values lie outside data.ranges, and were moved to its "
            "ends."
        )
    field = Field(name=name, reading=reading, bounds=bounds, is_stated=bounds is not None)
    return FieldValues(field, values, tuple(warnings))


def _categorical(parts: Sequence[Cells], stated: Sequence[object]) -> FieldValues:
    coded, merged = read_categories(with_zeros(parts, stated), stated)
    name, categories = parts[0].name, coded.names
    warnings = merge_warning(name, merged)
    if stated:
        categories = categories[: len(stated_names(stated))]
        if unlisted := int((coded.codes >= len(categories)).sum()):
            warnings += (
                f"Column {name!r}: {unlisted:,} values are not in data.categories, and were read "
                "as (other).",
            )
    field = Field(name=name, reading="category", categories=categories, is_stated=bool(stated))
    return FieldValues(field, np.where(coded.codes < 0, np.nan, coded.codes), warnings)
