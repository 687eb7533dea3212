"""Read a table's column of free text. No text is taken for a number, a gap or a category."""

import unicodedata
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from fedpriv.data.readers.bounds import MAX_TEXT_CHARACTERS
from fedpriv.data.readers.source import Coded, ReadError
from fedpriv.data.tables.sheet import Sheet

_INVISIBLE = "\ufeff\u200b\0\x1a"


def read_texts(sheets: Sequence[Sheet], column: str, missing: Sequence[object]) -> Coded:
    """The texts of all the sheets. One that `data.missing` lists is read as empty."""
    return Coded.join([_texts_of(sheet, column, (*missing, *sheet.missing)) for sheet in sheets])


def _texts_of(sheet: Sheet, name: str, missing: Sequence[object]) -> Coded:
    position = sheet.position(name)
    assert position is not None
    column = sheet.displays.get(position, sheet.columns[position])
    try:
        if not pa.types.is_dictionary(column.type):
            column = column.cast(pa.large_string()).dictionary_encode()
        encoded = column.unify_dictionaries().combine_chunks()
        found = [*encoded.dictionary.cast(pa.large_string()).fill_null("").to_pylist(), ""]
    except pa.ArrowException:
        raise ReadError(
            f"{sheet.title}, column {name!r}, is of type {column.type}, which is no text. "
            "Check data.text."
        ) from None
    codes = encoded.indices.cast(pa.int64()).fill_null(len(found) - 1).to_numpy()
    lengths = np.array([len(text) for text in found])[codes]
    if lengths.max() > MAX_TEXT_CHARACTERS:
        raise ReadError(
            f"{sheet.title}, row {sheet.row_numbers[lengths.argmax()]}, has a text of "
            f"{lengths.max():,} characters, and the limit is {MAX_TEXT_CHARACTERS:,}. Shorten it, "
            "or split it into several rows."
        )
    gaps = {str(each).strip() for each in missing}
    numbers: dict[str, int] = {}
    texts = ("" if text in gaps else text for text in map(plain_text, found))
    renumbered = np.array([numbers.setdefault(text, len(numbers)) for text in texts])
    return Coded(renumbered[codes], tuple(numbers))


def plain_text(text: str) -> str:
    """The same text however it was saved: composed accents, one kind of line end, bare ends."""
    text = text.replace("\r\n", "\n").replace("\r", "\n").strip().strip(_INVISIBLE).strip()
    return unicodedata.normalize("NFC", text)
