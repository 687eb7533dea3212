"""Read each site's files with its own options, and apply its mapping."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from fedpriv.data.readers.source import ReadError
from fedpriv.data.tables import mapping
from fedpriv.data.tables.conditions import possible_columns
from fedpriv.data.tables.frames import Frame, table_at
from fedpriv.data.tables.joining import check_mapped_values
from fedpriv.data.tables.labels import labelled
from fedpriv.data.tables.reading import read_file
from fedpriv.data.tables.repeats import with_distinct_names
from fedpriv.data.tables.sheet import NoHeaderError, Sheet, column_key
from fedpriv.errors import InputError
from fedpriv.scenario.keys.data import SiteConfig
from fedpriv.scenario.schema import DataConfig

Rule = TypeVar("Rule")

_FILE_OPTIONS = ("header", "encoding", "sheet", "repeated_columns")
_FILE_OPTION = re.compile(rf"\bdata\.({'|'.join(_FILE_OPTIONS)})\b")


def read_sheets(config: DataConfig) -> list[Sheet]:
    """The tables of `data.clients` or `data.path` in their common form, training file first."""
    if config.clients is None:
        return in_common_form(_read_files(config.source or "", config.test, config, None), config)
    sheets: list[Sheet] = []
    for name, site in config.sites.items():
        sheets += _recoded(_read_files(site.path, site.test, config, name), config, name)
    # Before units are converted, so that a code such as -999 is still as it was written.
    sheets = _with_common_values(sheets, config)
    for name, site in config.sites.items():
        for column, values in site.values.items():
            check_mapped_values(sheets, name, common_name(column, site), values, config)
    return [
        labelled(sheet, config)
        for name in config.sites
        for sheet in _converted([each for each in sheets if each.site == name], config, name)
    ]


def _read_files(path: str, test: str | None, config: DataConfig, name: str | None) -> list[Sheet]:
    section = "data" if name is None else f"data.clients.{name}"
    key = f"{section}.{'path' if config.frame is None else 'frame'}"
    files = [read_export(table_at(path, key), config, name)]
    if test is not None:
        sheet = read_export(table_at(test, f"{section}.test"), config, name)
        files.append(replace(sheet, is_test=True))
    return files


def in_common_form(sheets: Sequence[Sheet], config: DataConfig) -> list[Sheet]:
    """After the steps that all files share: `data.values`, then `data.drop_unlabelled`."""
    return [labelled(sheet, config) for sheet in _with_common_values(sheets, config)]


def _with_common_values(sheets: Sequence[Sheet], config: DataConfig) -> list[Sheet]:
    for column, values in config.values.items():
        sheets = mapping.with_values(sheets, column, values, config, "data.values")
    return list(sheets)


def read_export(path: Path | Frame, config: DataConfig, name: str | None = None) -> Sheet:
    """A file with the columns and values that it has, read with the options of the site `name`."""
    if name is None:
        return with_distinct_names(read_file(path, config), config)
    site = config.sites[name]
    own = {key: value for key in _FILE_OPTIONS if (value := getattr(site, key)) is not None}
    labels = set(map(column_key, possible_columns(config.label_terms)))
    # The header is found by the label, under the name that it has in this file.
    renamed = [old for old, new in site.rename.items() if column_key(new) in labels]
    own |= {"label": [*config.label_terms, *renamed] or None, "drop": config.drop + site.drop}
    for old, new in site.rename.items():
        if config.text is not None and column_key(new) == column_key(config.text):
            own["text"] = old
    local = config.model_copy(update=own)
    try:
        sheet = with_distinct_names(read_file(path, local), local)
    except (ReadError, InputError) as error:
        # If the first file has no header, the others are likely to have none either.
        if not isinstance(error, NoHeaderError) or name != next(iter(config.sites)):
            error.args = (
                _FILE_OPTION.sub(lambda key: f"data.clients.{name}.{key[1]}", str(error)),
            )
        raise
    return replace(
        sheet,
        site=name,
        stated_decimal=site.decimal,
        date_order=site.date_order,
        missing=tuple(site.missing),
    )


def mapped(files: Sequence[Sheet], config: DataConfig, name: str) -> list[Sheet]:
    """One site's files after its `drop`, `rename`, `absent`, `values` and `convert`, in turn."""
    return _converted(_recoded(files, config, name), config, name)


def _recoded(files: Sequence[Sheet], config: DataConfig, name: str) -> list[Sheet]:
    site, key = config.sites[name], f"data.clients.{name}"
    sheets = mapping.without_columns(files, site.drop, f"{key}.drop")
    sheets = mapping.renamed(sheets, site.rename, f"{key}.rename")
    for column in site.absent:
        sheets = mapping.with_absent(sheets, column, f"{key}.absent")
    for column, values in _by_common_name(site.values, site, f"{key}.values").items():
        sheets = mapping.with_values(sheets, column, values, config, f"{key}.values")
    return sheets


def _converted(sheets: list[Sheet], config: DataConfig, name: str) -> list[Sheet]:
    site, key = config.sites[name], f"data.clients.{name}.convert"
    for column, rule in _by_common_name(site.convert, site, key).items():
        sheets = mapping.converted(sheets, column, rule, config, key)
    return sheets


def _by_common_name(rules: Mapping[str, Rule], site: SiteConfig, key: str) -> dict[str, Rule]:
    first: dict[str, str] = {}
    for column in rules:
        if (other := first.setdefault(column_key(common_name(column, site)), column)) != column:
            raise InputError(f"{key}: {other!r} and {column!r} are one column. Keep one entry.")
    return {common_name(column, site): rule for column, rule in rules.items()}


def common_name(column: str, site: SiteConfig) -> str:
    """`values` and `convert` may name a column as the site's file does, or as the scenario does."""
    if column_key(column) in map(column_key, site.rename.values()):
        return column
    return {column_key(old): new for old, new in site.rename.items()}.get(
        column_key(column), column
    )
