"""Read the user's tables, and propose names for the columns of a file that has no header."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fedpriv.data.readers.source import folded
from fedpriv.data.tables.mapping import with_values
from fedpriv.data.tables.sheet import NoHeaderError, Sheet, column_key
from fedpriv.data.tables.sites import mapped, read_export
from fedpriv.experiments.starter.columns import Column, Table
from fedpriv.experiments.starter.proposals import Proposal, applied, config_of, quoted
from fedpriv.scenario.schema import DataConfig

_NUMBERED = (
    "No header row was found. With the real names in this key, as by --set, init can propose more."
)


def read_tables(keys: dict[str, Any]) -> tuple[list[Table], list[Proposal]]:
    """Each site's table, after the keys that the user has set."""
    config = config_of(keys)
    sites: list[str | None] = [*config.sites] or [None]
    sheets: dict[str | None, Sheet] = {}
    widths: dict[str | None, int] = {}
    for site in sites:
        try:
            sheets[site] = _read(config, site)
        except NoHeaderError as error:
            widths[site] = error.width
    proposals = []
    if not sheets and len(set(widths.values())) == 1:
        proposals.append(Proposal(("header",), _numbered(widths[sites[0]]), _NUMBERED))
    else:
        named = list(sheets.values())
        proposals += [_header(keys, str(site), width, named) for site, width in widths.items()]
    config = config_of(applied(keys, proposals))
    found = [sheets.get(site) or _read(config, site) for site in sites]
    for column, values in config.values.items():
        found = with_values(found, column, values, config, "data.values")
    return [Table.of(sheet.site or "", sheet, config) for sheet in found], proposals


def _read(config: DataConfig, site: str | None) -> Sheet:
    if site is None:
        return read_export(Path(str(config.path)), config)
    return mapped([read_export(Path(config.sites[site].path), config, site)], config, site)[0]


def _numbered(width: int) -> list[str]:
    return [f"column {number + 1}" for number in range(width)]


def _header(keys: dict[str, Any], site: str, width: int, named: Sequence[Sheet]) -> Proposal:
    """Another site's header, if the values fit it in order."""
    numbered = Proposal(("clients", site, "header"), _numbered(width), _NUMBERED)
    config = config_of(applied(keys, [numbered]))
    own = Table.of(site, read_export(Path(config.sites[site].path), config, site), config).columns
    for sheet in named:
        theirs = Table.of("", sheet, config).columns
        if len(sheet.names) == width:
            pairs = zip(numbered.value, map(column_key, sheet.names), strict=True)
            fits = [_are_alike(own[a], theirs[b]) for a, b in pairs if a in own and b in theirs]
            if sum(fits) >= 0.75 * len(fits):
                evidence = (
                    f"No header row was found. In this order, {sum(fits)} of the {len(fits)} "
                    f"columns have values like those at {quoted(str(sheet.site))}."
                )
                return Proposal(numbered.path, list(sheet.names), evidence)
    return numbered


def _are_alike(one: Column, other: Column) -> bool:
    if len(one.known) and len(other.known):
        spans = np.array([np.quantile(each.known, [0.1, 0.9]) for each in (one, other)])
        return bool(spans[:, 0].max() <= spans[:, 1].min())
    words = [set(map(folded, each.values)) for each in (one, other)]
    return not all(words) or one.is_date == other.is_date is True or bool(words[0] & words[1])
