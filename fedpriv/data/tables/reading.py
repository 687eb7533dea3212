"""Give each column of a table its role: label, owner, person, feature or none."""

import difflib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from fedpriv.data.readers.source import ReadError, Source, natural_order
from fedpriv.data.tables.cells import Cells, among
from fedpriv.data.tables.delimited import read_delimited
from fedpriv.data.tables.fields import merge_warning, read_fields
from fedpriv.data.tables.identifying import looks_like_identifier, person_hint, refuse_rounded
from fedpriv.data.tables.labels import labelled, read_complete, read_labels
from fedpriv.data.tables.repeats import with_distinct_names
from fedpriv.data.tables.sheet import Sheet, column_key
from fedpriv.data.tables.spellings import as_displayed, in_one_spelling
from fedpriv.errors import InputError
from fedpriv.scenario.schema import DataConfig
from fedpriv.tasks import task_class

_ROLES = {
    "label": "the label",
    "owner": "the owner; never a feature",
    "person": "the person; never a feature",
}
_DROPPED = "dropped"
_TOTALS = ("total", "totals", "total:", "grand total", "sum", "summe", "gesamt")


def read_sheet(path: Path, config: DataConfig) -> Sheet:
    return labelled(with_distinct_names(_read_file(path, config), config), config)


def _read_file(path: Path, config: DataConfig) -> Sheet:
    """The content decides the format, since exports often carry the wrong extension."""
    with path.open("rb") as file:
        start = file.read(4)
    if start == b"PAR1":
        from fedpriv.data.tables.parquet import read_parquet

        return read_parquet(path)
    if start == b"PK\x03\x04":
        from fedpriv.data.tables.workbook import read_workbook

        return read_workbook(path, config)
    if start == b"\xd0\xcf\x11\xe0":
        raise ReadError(
            f"{path} is an old or password-protected Excel file. Save it as plain xlsx or CSV."
        )
    return read_delimited(path, config)


def read_table(sheets: Sequence[Sheet], config: DataConfig) -> Source:
    """The rows of all the sheets, one after another."""
    positions = [{column_key(name): at for at, name in enumerate(each.names)} for each in sheets]
    names = {column_key(name): name for sheet in reversed(sheets) for name in sheet.names}
    for sheet in sheets:
        if len(sheet.names) == 1:
            raise ReadError(
                f"{sheet.title} has only one column, {sheet.names[0][:60]!r}. Separate the "
                "columns with commas, semicolons, tabs, bars or spaces."
            )
    roles = _assign_roles(config, names, sheets[0])
    for sheet in sheets:
        _refuse_totals(sheet)

    def cells(key: str) -> list[Cells]:
        for sheet, found in zip(sheets, positions, strict=True):
            if key not in found:
                raise ReadError(
                    f"{sheet.title} has no column {names[key]!r}, which another file has. "
                    "Give the files the same columns, or add this one to data.drop."
                )
        pairs = zip(sheets, positions, strict=True)
        return as_displayed([Cells.of(sheet, found[key], config.missing) for sheet, found in pairs])

    warnings = [warning for sheet in sheets for warning in sheet.warnings]
    stated = {column_key(name): values for name, values in config.categories.items()}
    ranged = set(map(column_key, config.ranges))

    def respelled(key: str) -> list[Cells]:
        parts, notes = in_one_spelling(cells(key), (0, 1) if key in ranged else stated.get(key, ()))
        warnings.extend(notes)
        return parts

    features = {}
    # In the order of their names, so that the order of a file's columns does not matter.
    for key in sorted(names.keys() - roles.keys(), key=natural_order):
        if key.startswith(("(column ", "unnamed: ")):
            roles[key] = "left out: it has no name"
            continue
        parts = respelled(key)
        if all(part.is_missing.all() for part in parts):
            roles[key] = "left out: it is empty"
            warnings.append(f"Column {names[key]!r} has no values, and was left out.")
        else:
            features[key] = parts
    if not features:
        remedy = "Drop fewer columns" if config.drop else "Add columns besides the label"
        raise ReadError(f"{sheets[0].title} has no column left to learn from. {remedy}.")

    label = column_key(str(config.label))
    labels, merged = read_labels(
        respelled(label),
        stated.get(label, ()),
        as_text=label in map(column_key, config.categorical),
        classes=task_class(config.task).has_classes,
    )
    warnings += merge_warning(names[label], merged)
    owners, persons = (
        None if name is None else read_complete(cells(column_key(name)), role)[0]
        for role, name in (("owner", config.owner), ("person", config.person))
    )
    if config.person is None:
        for key in [*features, *(key for key, role in roles.items() if role == _DROPPED)]:
            # A dropped column need not be readable, nor be in every file.
            with suppress(ReadError):
                warnings += filter(None, [person_hint(features.get(key) or cells(key))])
    elif sheets[1:]:
        for part in cells(column_key(config.person)):
            refuse_rounded(part)
    fields = read_fields(features, config)
    for each in fields:
        warnings += each.warnings
        if not each.field.is_stated and looks_like_identifier(each.field, each.values):
            warnings.append(
                f"Column {each.field.name!r} looks like an identifier, which a model can only "
                "memorise. Add it to data.drop, or name it as data.person."
            )
    return Source(
        x=np.stack([each.values for each in fields], axis=1),
        labels=labels,
        is_image=False,
        owners=None if owners is None else owners.in_order(),
        persons=persons,
        fields=tuple(each.field for each in fields),
        roles=tuple((name, roles.get(column_key(name), "")) for name in sheets[0].names),
        warnings=tuple(warnings),
    )


def _assign_roles(config: DataConfig, names: dict[str, str], first: Sheet) -> dict[str, str]:
    def find(name: str | None, key: str) -> str:
        if name is not None and column_key(name) in names:
            return column_key(name)
        problem = "name the column to predict" if name is None else f"there is no column {name!r}"
        raise InputError(f"data.{key}: {problem}. {_offer(name or '', names, first)}")

    roles = {find(config.label, "label"): _ROLES["label"]}
    for role in ("owner", "person"):
        if (name := getattr(config, role)) is not None:
            roles.setdefault(find(name, role), _ROLES[role])
    for name in config.drop:
        if roles.setdefault(find(name, "drop"), _DROPPED) == _ROLES["label"]:
            raise InputError(f"data.drop: {name!r} is the label. Take it off the list.")
    categorical = {
        find(name, key) for key in ("categorical", "categories") for name in getattr(config, key)
    }
    for name, (low, high) in config.ranges.items():
        if find(name, "ranges") in categorical:
            raise InputError(f"data.ranges.{name}: the column is also categorical. Keep one.")
        if not 0 < high - low < np.inf:
            raise InputError(f"data.ranges.{name}: give the least value, then a greater one.")
    return roles


def _offer(name: str, names: dict[str, str], sheet: Sheet) -> str:
    if nearest := difflib.get_close_matches(column_key(name), names, n=1):
        return f"Did you mean {names[nearest[0]]!r}?"
    shown = ", ".join(repr(each[:40]) for each in sheet.names[:30])
    return (
        f"The header of {sheet.title} has {shown}{', …' if sheet.names[30:] else ''}. Choose "
        "one; or, if the file has no header row, list the names in data.header."
    )


def _refuse_totals(sheet: Sheet) -> None:
    first = Cells.of(sheet, 0, ())
    is_total = among(first.texts, _TOTALS) & (first.counts == 1)
    if is_total[first.codes[-1]]:
        raise first.error(is_total, "begins a row of totals, which is no record. Delete the row.")
