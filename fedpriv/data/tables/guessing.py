"""Guess which of a table's columns are the label, the owner, the person and identifiers."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from fedpriv.data.tables.cells import Cells
from fedpriv.data.tables.identifying import PERSON_NAME, looks_like_identifier
from fedpriv.data.tables.labels import gaps, labelled
from fedpriv.data.tables.reading import read_sheet, read_table
from fedpriv.data.tables.sheet import NoHeaderError, Sheet, column_key
from fedpriv.scenario.schema import DataConfig

_LABEL = re.compile(r"label|target|class|outcome|y")
_OWNER = re.compile(
    r"(site|hospital|clinic|cent(re|er)|bank|branch|institution|owner)( ?(id|name))?"
)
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
    counts = {
        name: count
        for name, count in _value_counts(sheets, config).items()
        if column_key(name) not in taken
    }
    rows = sum(len(sheet.row_numbers) for sheet in sheets)

    def take(pattern: re.Pattern[str], most: int, most_gaps: int = 0) -> str | None:
        for name, (size, empty) in sorted(counts.items(), key=lambda each: each[1][1] > 0):
            if pattern.fullmatch(column_key(name)) and 2 <= size <= most and empty <= most_gaps:
                del counts[name]
                return name
        return None

    person = config.person or take(PERSON_NAME, rows - 1)
    owner = config.owner or (None if config.clients else take(_OWNER, min(_MAX_OWNERS, rows // 20)))
    label = (
        config.label or take(_LABEL, rows, rows) or _last_with_few_values(counts, sheets[0], rows)
    )
    config = config.model_copy(update={"label": label, "owner": owner, "person": person})
    if any(_lacks_labels(sheet, config) for sheet in sheets):
        config = config.model_copy(update={"drop_unlabelled": True})
    source = read_table([labelled(sheet, config) for sheet in sheets], config)
    identifiers = [
        field.name
        for field, values in zip(source.fields, source.x.T, strict=True)
        if not field.is_stated and looks_like_identifier(field, values)
    ]
    return config.model_copy(update={"drop": [*config.drop, *identifiers]})


def _value_counts(sheets: Sequence[Sheet], config: DataConfig) -> dict[str, tuple[int, int]]:
    """Each column's number of distinct values, and of rows without one."""
    texts: dict[str, set[str]] = {}
    names: dict[str, str] = {}
    empty: Counter[str] = Counter()
    dropped = set(map(column_key, config.drop))
    for sheet in sheets:
        for position, name in enumerate(sheet.names):
            if (key := column_key(name)) not in dropped:
                cells = Cells.of(sheet, position, config.missing)
                names.setdefault(key, name)
                is_gap = gaps(cells)
                texts.setdefault(key, set()).update(cells.texts.filter(~is_gap).to_pylist())
                empty[key] += cells.rows_with(is_gap)
    return {name: (len(texts[key]), empty[key]) for key, name in names.items()}


def _last_with_few_values(counts: dict[str, tuple[int, int]], sheet: Sheet, rows: int) -> str:
    """A label seldom has many gaps, but the last column is likely to be it even so."""
    fitting = [
        name
        for name, (size, empty) in counts.items()
        if 2 <= size <= min(_MAX_CLASSES, rows / 2)
        and empty <= max(1, rows * (0.2 if name == sheet.names[-1] else 0.02))
    ]
    return (fitting or sheet.names)[-1]


def _lacks_labels(sheet: Sheet, config: DataConfig) -> bool:
    return labelled(sheet, config.model_copy(update={"drop_unlabelled": True})) is not sheet
