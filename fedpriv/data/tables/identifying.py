"""Notice columns that identify a record or a person, and identifiers that were stored rounded."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from fedpriv.data.readers.source import Field
from fedpriv.data.tables.categories import read_categories
from fedpriv.data.tables.cells import Cells, matches
from fedpriv.data.tables.sheet import column_key

PERSON_NAME = re.compile(
    r"(patient|person|subject|participant|customer|user)( ?(id|no|nbr|number|#))?|mrn"
)
_IDENTIFIER_NAME = re.compile(r"(?i:\b(id|uuid|guid|mrn|ssn|iban|passport)\b)|[a-z](Id|ID)$")
_ROWS_TO_JUDGE = 20
_SERIAL = r"^[\pL_ -]{1,12}\d{3,}$"
_EXPONENT = re.compile(r"\d[.,](\d{2,})e\+?(\d\d)", re.IGNORECASE)


def looks_like_identifier(field: Field, values: np.ndarray) -> bool:
    """Named like one, or most records have their own text, or each its own serial number."""
    rows, distinct = len(values), len(np.unique(values))
    if _is_named_as_identifier(field.name):
        # A `ward_id` of a few values is an ordinary category.
        return distinct > min(rows / 10, _ROWS_TO_JUDGE)
    if rows < _ROWS_TO_JUDGE or field.reading == "date":
        return False
    if field.categories is not None:
        return distinct > rows / 2
    if distinct < rows or not (values == values.round()).all():
        return False
    # Amounts in cents can all differ too, but they neither count up nor share their length.
    low, high = float(values.min()), float(values.max())
    return high - low < 2 * rows or low >= max(1e5, high / 10)


def person_hint(parts: Sequence[Cells]) -> str | None:
    """A warning, if the column is an identifier that several records share."""
    name = parts[0].name
    is_named = PERSON_NAME.fullmatch(column_key(name)) or _is_named_as_identifier(name)
    is_serial = all((matches(part.texts, _SERIAL) | part.is_missing).all() for part in parts)
    is_full_name = re.search(r"\b(full|patient|customer) ?name|^(e ?mail|name)$", column_key(name))
    if not (is_named or is_serial or is_full_name):
        return None
    codes = read_categories(parts)[0].codes
    counts = np.bincount(codes[codes >= 0], minlength=1)
    # A few values with very many rows each are wards or codes.
    if counts.max() < 2 or len(counts) <= min(len(codes) / 10, _ROWS_TO_JUDGE):
        return None
    return (
        f"Column {name!r} looks like an identifier, and {(counts > 1).sum():,} of its values are "
        f"in several records (up to {counts.max():,}). If it says whom a record is about, name it "
        "as data.person: a record's ε does not cover a person with several records."
    )


def refuse_rounded(cells: Cells) -> None:
    """A long identifier that was stored as a float no longer matches its spelling elsewhere."""
    stored = cells.sheet.columns[cells.position].type
    texts = cells.texts.to_pylist()
    if pa.types.is_floating(stored):
        exact = 2.0 ** (53 if stored == pa.float64() else 24)
        rounded = np.array([bool(text) and abs(float(text)) > exact for text in texts])
    else:
        found = [_EXPONENT.fullmatch(text) for text in texts]
        rounded = np.array([bool(each and len(each[1]) < int(each[2])) for each in found])
        # Written in full, about one number in ten ends in a zero that needs no digit.
        if 2 * rounded.sum() <= sum(map(bool, found)):
            rounded[:] = False
        rounded |= matches(cells.texts, r"^\d{17,}[.,]0$")
        # Spreadsheets keep 15 digits.
        long = matches(cells.texts, r"^[1-9]\d{15,}$")
        if long.sum() > 3 and matches(cells.texts.filter(long), r"^\d{15}0+$").all():
            rounded |= long
    if rounded.any():
        raise cells.error(
            rounded,
            "has lost its last digits by being stored as a number, so the person cannot be "
            "matched between files. Export the column as text.",
        )


def _is_named_as_identifier(name: str) -> bool:
    return bool(_IDENTIFIER_NAME.search(re.sub(r"[_.-]", " ", name)))
