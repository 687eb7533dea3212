"""Give each column of a table its role: label, text, owner, person, feature or none."""

import difflib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from fedpriv.data.readers.outcomes import cell_kinds, side_by_side
from fedpriv.data.readers.source import Coded, Field, ReadError, Source, natural_order
from fedpriv.data.tables.cells import Cells, among
from fedpriv.data.tables.conditions import Term, readings
from fedpriv.data.tables.delimited import read_delimited
from fedpriv.data.tables.fields import merge_warning, read_fields
from fedpriv.data.tables.frames import Frame
from fedpriv.data.tables.group_columns import group_column
from fedpriv.data.tables.identifying import looks_like_identifier, person_hint, refuse_rounded
from fedpriv.data.tables.joining import check_columns
from fedpriv.data.tables.labels import (
    find_term,
    labelled,
    read_complete,
    read_labels,
    stated_values,
)
from fedpriv.data.tables.outcomes import as_classes, read_outcome
from fedpriv.data.tables.repeats import with_distinct_names
from fedpriv.data.tables.sheet import Sheet, column_key
from fedpriv.data.tables.spellings import as_displayed, in_one_spelling
from fedpriv.data.tables.texts import read_texts
from fedpriv.errors import InputError
from fedpriv.scenario.keys.data import OUTCOME_TASKS
from fedpriv.scenario.schema import DataConfig
from fedpriv.tasks import LanguageModel, task_class

_ROLES = {
    "label": "the label",
    "text": "the text",
    "owner": "the owner; never a feature",
    "person": "the person; never a feature",
}
_DROPPED = "dropped"
_UNUSED = "not used: the text is the only input"
_UNNAMED = ("(column ", "unnamed: ")
_MOST_CODES = 100
_TOTALS = ("total", "totals", "total:", "grand total", "sum", "summe", "gesamt")


def read_sheet(path: Path, config: DataConfig) -> Sheet:
    """One file by the keys for all files. `sites.read_sheets` also applies each site's own."""
    return labelled(with_distinct_names(read_file(path, config), config), config)


def read_file(path: Path | Frame, config: DataConfig) -> Sheet:
    """The content decides the format, since exports often carry the wrong extension."""
    with path.open("rb") as file:
        start = file.read(4)
    if isinstance(path, Frame) or start == b"PAR1":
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


def read_table(sheets: Sequence[Sheet], config: DataConfig, groups: Sequence[str] = ()) -> Source:
    """The rows of all the sheets, one after another. `groups` are `evaluation.groups`."""
    positions = [{column_key(name): at for at, name in enumerate(each.names)} for each in sheets]
    names = {column_key(name): name for sheet in reversed(sheets) for name in sheet.names}
    for sheet in sheets:
        if len(sheet.names) == 1 and config.text is None:
            raise ReadError(
                f"{sheet.title} has only one column, {sheet.names[0][:60]!r}. Separate the "
                "columns with commas, semicolons, tabs, bars or spaces."
            )
    terms = _label_terms(config, names, sheets[0])
    roles = _assign_roles(config, terms, names, sheets[0])
    for sheet in sheets:
        if sheet.position(config.text) != 0:
            _refuse_totals(sheet)
    if config.text is not None:
        roles = dict.fromkeys(names, _UNUSED) | roles
    unnamed = {key for key in names.keys() - roles.keys() if key.startswith(_UNNAMED)}
    dropped = {key for key, role in roles.items() if role in (_DROPPED, _UNUSED)}
    check_columns(sheets, config, optional=dropped | unnamed, whole=roles.keys() - dropped)

    def cells(key: str) -> list[Cells]:
        """A file that lacks a dropped column has it empty."""
        return as_displayed(
            [
                Cells.of(sheet, found[key], config.missing)
                if key in found
                else Cells.of(sheet.with_empty(names[key]), len(sheet.names), ())
                for sheet, found in zip(sheets, positions, strict=True)
            ]
        )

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
        if key in unnamed:
            roles[key] = "left out: it has no name"
            continue
        parts = respelled(key)
        if all(part.is_missing.all() for part in parts):
            roles[key] = "left out: it is empty"
            warnings.append(f"Column {names[key]!r} has no values, and was left out.")
        else:
            features[key] = parts
    if not features and config.text is None:
        remedy = "Drop fewer columns" if config.drop else "Add columns besides the label"
        raise ReadError(f"{sheets[0].title} has no column left to learn from. {remedy}.")

    fields, marks = read_fields(features, config) if features else ([], [None] * len(sheets))
    records = sum(len(sheet.row_numbers) for sheet in sheets)
    labels = Coded.runs([""], [records])
    if terms:
        labels, notes = _read_label(terms, cells, respelled, config, marks)
        warnings += notes
    owners, persons = (
        None if name is None else read_complete(cells(column_key(name)), role)[0]
        for role, name in (("owner", config.owner), ("person", config.person))
    )
    listed = set(map(column_key, config.categorical))
    codes = {
        key
        for key, each in zip(features, fields, strict=True)
        if each.field.is_stated
        or (key in listed and len(each.field.categories or ()) <= _MOST_CODES)
    }
    if config.person is None:
        for key in [
            *(key for key in features if key not in codes & listed),
            *(key for key in roles if key in dropped),
        ]:
            # A dropped column need not be readable.
            with suppress(ReadError):
                warnings += filter(None, [person_hint(features.get(key) or cells(key))])
    elif sheets[1:]:
        for part in cells(column_key(config.person)):
            refuse_rounded(part)
    for key, each in zip(features, fields, strict=True):
        warnings += each.warnings
        if key not in codes and looks_like_identifier(each.field, each.values):
            warnings.append(
                f"Column {each.field.name!r} looks like an identifier, which a model can only "
                "memorise. Add it to data.drop, or name it as data.person."
            )
    read = {key: (each.field, each.values) for key, each in zip(features, fields, strict=True)}

    def column(key: str) -> tuple[Field, np.ndarray]:
        if key not in read:
            (each,), _ = read_fields({key: respelled(key)}, config, marks)
            read[key] = each.field, each.values
        return read[key]

    grouped = {name: group_column(name, names, column, config) for name in groups}
    return Source(
        x=np.stack([each.values for each in fields], axis=1) if fields else np.empty((records, 0)),
        texts=None if config.text is None else read_texts(sheets, config.text, config.missing),
        labels=labels,
        label_columns=tuple(term.text for term in terms),
        groups=grouped,
        is_image=False,
        owners=None if owners is None else owners.in_order(),
        persons=persons,
        fields=tuple(each.field for each in fields),
        roles=tuple((name, roles.get(column_key(name), "")) for name in sheets[0].names),
        warnings=tuple(warnings),
    )


def _label_terms(config: DataConfig, names: dict[str, str], first: Sheet) -> list[Term]:
    if config.text is not None and issubclass(task_class(config.task), LanguageModel):
        return []
    if config.label is None:
        other = ", or set data.task to language_model" * (config.text is not None)
        raise InputError(
            f"data.label: name the column to predict{other}. {_offer('', names, first)}"
        )
    if config.task == "survival" and config.event is None:
        raise InputError(
            "data.event: survival needs the column that says whether the event was seen, or a "
            f"condition such as `status == dead`. {_offer('event', names, first)}"
        )
    if config.task == "multilabel" and len(config.label_terms) < 2:
        raise InputError(
            "data.label: multilabel needs a list of two or more yes-or-no columns, as in [a, b]. "
            "For one, remove data.task."
        )
    terms: list[Term] = []
    for at, text in enumerate(config.label_terms, start=1):
        key = "event" if config.event is not None and at == len(config.label_terms) else "label"
        if (term := find_term(text, names)) is None:
            name = readings(text)[-1].column
            raise InputError(
                f"data.{key}: there is no column {name!r}. {_offer(name, names, first)}"
            )
        if column_key(text) in (column_key(each.text) for each in terms):
            raise InputError(f"data.{key}: {text!r} is in the label twice. Name another column.")
        terms.append(term)
    return terms


def _read_label(
    terms: Sequence[Term],
    cells: Callable[[str], list[Cells]],
    respelled: Callable[[str], list[Cells]],
    config: DataConfig,
    marks: Sequence[str | None],
) -> tuple[Coded, list[str]]:
    has_classes = config.task not in OUTCOME_TASKS and task_class(config.task).has_classes
    if config.task not in OUTCOME_TASKS and len(terms) == 1 and not terms[0].operator:
        parts = respelled(key := column_key(terms[0].column))
        labels, merged = read_labels(
            parts,
            stated_values(key, config),
            as_text=key in map(column_key, config.categorical),
            classes=has_classes,
        )
        return labels, list(merge_warning(parts[0].name, merged))
    columns, warnings = [], list[str]()
    for term, kind in zip(terms, cell_kinds(config, len(terms)), strict=True):
        is_listed = term.operator.endswith("in")
        parts = (respelled if is_listed else cells)(column_key(term.column))
        column, notes = read_outcome(term, parts, kind, config, marks)
        columns.append(as_classes(column) if has_classes and term.operator else column)
        warnings += notes
    return side_by_side(columns), warnings


def _assign_roles(
    config: DataConfig, terms: Sequence[Term], names: dict[str, str], first: Sheet
) -> dict[str, str]:
    def find(name: str, key: str) -> str:
        if column_key(name) in names:
            return column_key(name)
        raise InputError(f"data.{key}: there is no column {name!r}. {_offer(name, names, first)}")

    roles: dict[str, str] = {}
    for term in terms:
        role = _ROLES["label"]
        if config.event is not None:
            role += ": the event" if term.text == config.event else ": the time"
        roles.setdefault(column_key(term.column), role + f", as {term.text}" * bool(term.operator))
    for role in ("owner", "person"):
        if (name := getattr(config, role)) is not None:
            roles.setdefault(find(name, role), _ROLES[role])
    if config.text is not None:
        if (key := find(config.text, "text")) in (*roles, *map(column_key, config.drop)):
            use = roles.get(key, "in data.drop").partition(";")[0]
            raise InputError(f"data.text: {config.text!r} is also {use}. Name another column.")
        roles[key] = _ROLES["text"]
    for name in config.drop:
        if roles.setdefault(find(name, "drop"), _DROPPED).startswith(_ROLES["label"]):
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
