"""Guess which of a table's columns are the label, the owner, the person and identifiers."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedpriv.data.tables.cells import Cells
from fedpriv.data.tables.fields import looks_like_identifier
from fedpriv.data.tables.reading import read_sheet, read_table
from fedpriv.data.tables.sheet import NoHeaderError, Sheet, column_key
from fedpriv.scenario.schema import DataConfig

_LABEL = re.compile(r"label|target|class|outcome|y")
_OWNER = re.compile(
    r"(site|hospital|clinic|cent(re|er)|bank|branch|institution|owner)( ?(id|name))?"
)
_PERSON = re.compile(r"(patient|person|subject|customer|user)( ?(id|no|nbr|number))?|mrn")
_MAX_CLASSES = 100
_MAX_OWNERS = 1000


def guess_roles(paths: Sequence[Path], config: DataConfig) -> DataConfig:
    """Fill in what the config leaves open."""
    try:
        sheets = [read_sheet(path, config) for path in paths]
    except NoHeaderError as error:
        header = [f"column {number + 1}" for number in range(error.width)]
        return guess_roles(paths, config.model_copy(update={"header": header}))
    given = (config.label, config.owner, config.person, *config.drop)
    taken = {column_key(name) for name in given if name is not None}
    sizes = {
        name: size
        for name, size in _value_counts(sheets, config).items()
        if column_key(name) not in taken
    }
    rows = sum(len(sheet.row_numbers) for sheet in sheets)

    def take(pattern: re.Pattern[str], most: int) -> str | None:
        for name, size in sizes.items():
            if pattern.fullmatch(column_key(name)) and 2 <= size <= most:
                del sizes[name]
                return name
        return None

    person = config.person or take(_PERSON, rows - 1)
    owner = config.owner or (None if config.clients else take(_OWNER, min(_MAX_OWNERS, rows // 20)))
    label = config.label or take(_LABEL, rows) or _last_with_few_values(sizes, sheets[0], rows)
    config = config.model_copy(update={"label": label, "owner": owner, "person": person})
    source = read_table(sheets, config)
    identifiers = [
        field.name
        for field, values in zip(source.fields, source.x.T, strict=True)
        if not field.is_stated and looks_like_identifier(field, values)
    ]
    return config.model_copy(update={"drop": [*config.drop, *identifiers]})


def _value_counts(sheets: Sequence[Sheet], config: DataConfig) -> dict[str, int]:
    """The number of distinct values in each column that has no gaps."""
    texts: dict[str, set[str]] = {}
    names: dict[str, str] = {}
    dropped = set(map(column_key, config.drop))
    incomplete = set()
    for sheet in sheets:
        for position, name in enumerate(sheet.names):
            if (key := column_key(name)) not in dropped:
                cells = Cells.of(sheet, position, config.missing)
                names.setdefault(key, name)
                texts.setdefault(key, set()).update(cells.texts.to_pylist())
                if np.any(cells.is_missing):
                    incomplete.add(key)
    return {name: len(texts[key]) for key, name in names.items() if key not in incomplete}


def _last_with_few_values(sizes: dict[str, int], sheet: Sheet, rows: int) -> str:
    fitting = [name for name, size in sizes.items() if 2 <= size <= min(_MAX_CLASSES, rows / 2)]
    return (fitting or sheet.names)[-1]
