"""Check that the sites' tables fit together, and name the key that mends them where they do not."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from fedpriv.data.readers.source import ReadError, folded
from fedpriv.data.tables.categories import stated_names
from fedpriv.data.tables.cells import Cells
from fedpriv.data.tables.matching import SLIP, as_text, distinct_values, nearest, offer
from fedpriv.data.tables.sheet import Sheet, column_key
from fedpriv.errors import InputError
from fedpriv.scenario.schema import DataConfig

_MOST_FILES_NAMED = 5


def check_columns(
    sheets: Sequence[Sheet],
    config: DataConfig,
    *,
    optional: Collection[str],
    whole: Collection[str],
) -> None:
    """Every file has the same columns, but for `optional` ones. The `whole` cannot be absent."""
    names: dict[str, str] = {}
    for name, _ in Counter(name for sheet in sheets for name in sheet.names).most_common():
        names.setdefault(column_key(name), name)
    real = [
        {column_key(name) for name in sheet.names} - set(map(column_key, sheet.absent))
        for sheet in sheets
    ]
    for sheet, own in zip(sheets, real, strict=True):
        for name in sheet.absent:
            if column_key(name) in whole:
                raise InputError(
                    f"{sheet.key}.absent: every record needs {name!r}. Add it to the export, or "
                    f"say which column it is in {sheet.key}.rename."
                )
            if not any(column_key(name) in each for each in real):
                lacked = [names[key] for key in sorted(set().union(*real) - own)]
                remedy = offer(name, lacked).replace("It has", "This site lacks")
                raise InputError(f"{sheet.key}.absent: no site has a column {name!r}. {remedy}")
    held = [{column_key(name) for name in sheet.names} for sheet in sheets]
    needed = [key for key in names if key not in optional]
    if all(own.issuperset(needed) for own in held):
        return
    # A column belongs to the table if the scenario needs it, or most files have it.
    counts = {key: 2 * sum(key in own for own in held) + (key in held[0]) for key in needed}
    common = [key for key in needed if key in whole or counts[key] > len(sheets)]
    said = []
    for sheet, own in zip(sheets, held, strict=True):
        lacking = [names[key] for key in common if key not in own]
        extra = [name for name in sheet.names if column_key(name) in set(needed) - set(common)]
        if lacking or extra:
            said.append(_mismatch(sheet, lacking, extra, config, whole))
    if said[_MOST_FILES_NAMED:]:
        said[_MOST_FILES_NAMED:] = [f"{len(said) - _MOST_FILES_NAMED:,} more files differ."]
    raise ReadError(" ".join(said))


def _mismatch(
    sheet: Sheet, lacking: list[str], extra: list[str], config: DataConfig, whole: Collection[str]
) -> str:
    def listed(names: list[str]) -> str:
        return ", ".join(repr(name[:40]) for name in names[:8]) + (", …" if names[8:] else "")

    key = sheet.key
    if sheet.site is not None and sheet.site in config.sites:
        for old, new in config.sites[sheet.site].rename.items():
            if new in extra and (meant := nearest(new, lacking, SLIP)):
                raise InputError(
                    f"{key}.rename.{old}: the other files have no column {new!r}. "
                    f"Did you mean {meant!r}?"
                )
    facts = [f"has no column {listed(lacking)}"] if lacking else []
    facts += [f"has {listed(extra)}"] if extra else []
    remedies = []
    if sheet.site is None:
        remedies.append("give the files the same columns, or add these to data.drop")
    else:
        if lacking and extra:
            pairs = [f"{old}: {near}" for old in extra if (near := nearest(old, lacking))]
            example = ", ".join(pairs[:3]) or f"{extra[0]}: ..."
            remedies.append(f"match names with {key}.rename: {{{example}}}")
        elif lacking:
            remedies.append(f"match a column of another name with {key}.rename")
        if any(column_key(name) not in whole for name in lacking):
            remedies.append(f"list what it lacks in {key}.absent or data.drop")
        if extra:
            remedies.append(f"list what only it has in {key}.drop")
    remedy = "; or ".join(remedies)
    fact = ", but ".join(facts)
    return f"{sheet.title} {fact}, unlike the other files. {remedy[0].upper()}{remedy[1:]}."


def check_mapped_values(
    sheets: Sequence[Sheet],
    site: str,
    column: str,
    values: Mapping[str, object],
    config: DataConfig,
) -> None:
    """Refuse a new value that no other site has, where it nearly spells one that they have."""
    own, others = (
        distinct_values(
            Cells.of(sheet, position, config.missing)
            for sheet in sheets
            if (sheet.site == site) == is_own and (position := sheet.position(column)) is not None
        )
        for is_own in (True, False)
    )
    stated = {column_key(name): each for name, each in config.categories.items()}
    known = [*others, *stated_names(stated.get(column_key(column), ()))]
    is_known, is_own = set(map(folded, known)), set(map(folded, own))
    lacked = [value for value in known if folded(value) not in is_own]
    for old, new in values.items():
        text = as_text(new)
        if not any(map(str.isalpha, text)) or folded(text) in is_known:
            continue
        if meant := nearest(text, lacked, SLIP):
            raise InputError(
                f"data.clients.{site}.values.{column}.{old}: no other site has the value "
                f"{text!r}. Did you mean {meant!r}? If not, list both in data.categories."
            )
