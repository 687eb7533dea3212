"""One column of one file, as its distinct texts, so that each is examined only once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedpriv.data.readers.source import ReadError
from fedpriv.data.tables.sheet import Sheet, tidy

_MISSING = ("", "?", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "\\n")
_UNTIDY = r"[^ -~]|^ | $|  "


@dataclass(frozen=True, kw_only=True, eq=False)
class Cells:
    sheet: Sheet
    position: int
    name: str
    texts: pa.Array
    """The distinct texts. Masks and values here have one entry for each."""
    codes: np.ndarray
    """For each row, an index into `texts`."""
    is_missing: np.ndarray
    stated_missing: Sequence[object] = ()

    @classmethod
    def of(cls, sheet: Sheet, position: int, missing: Sequence[object]) -> "Cells":
        name, column = sheet.names[position], sheet.columns[position]
        try:
            if not pa.types.is_dictionary(column.type):
                column = column.cast(pa.string()).dictionary_encode()
            encoded = column.unify_dictionaries().combine_chunks()
            texts = encoded.dictionary.cast(pa.string()).fill_null("")
        except pa.ArrowException:
            raise ReadError(
                f"{sheet.title}, column {name!r}, is of type {column.type}, which is neither "
                "numbers nor text. Add it to data.drop."
            ) from None
        texts = pa.concat_arrays([texts, pa.array([""])])
        indices = encoded.indices.cast(pa.int32()).fill_null(len(texts) - 1).to_numpy()
        used = np.bincount(indices, minlength=len(texts)) > 0
        texts = texts.filter(used)
        if matches(texts, _UNTIDY).any():
            texts = pa.array([tidy(text) for text in texts.to_pylist()], pa.string())
        marks = (*missing, *sheet.missing)
        return cls(
            sheet=sheet,
            position=position,
            stated_missing=missing,
            name=name,
            texts=texts,
            codes=(np.cumsum(used, dtype=np.int32) - 1)[indices],
            is_missing=among(texts, [*_MISSING, *(tidy(str(each)) for each in marks)]),
        )

    def displayed(self) -> "Cells | None":
        """The column as its workbook shows it, if that is not as it is stored."""
        if (column := self.sheet.displays.get(self.position)) is None:
            return None
        columns = list(self.sheet.columns)
        columns[self.position] = column
        sheet = replace(self.sheet, columns=tuple(columns), displays={})
        shown = Cells.of(sheet, self.position, self.stated_missing)
        # `data.missing` may name the stored number.
        is_missing = shown.is_missing.copy()
        is_missing[shown.codes[self.is_missing[self.codes]]] = True
        return replace(shown, is_missing=is_missing)

    def rewritten(self, changes: Mapping[str, str]) -> "Cells":
        texts = [changes.get(text, text) for text in self.texts.to_pylist()]
        return replace(self, texts=pa.array(texts, pa.string()))

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.codes, minlength=len(self.texts))

    def rows_with(self, mask: np.ndarray) -> int:
        return int(self.counts[mask].sum())

    def error(self, mask: np.ndarray, problem: str) -> ReadError:
        """An error about the first row whose text is marked."""
        row = int(mask[self.codes].argmax())
        text = self.texts[int(self.codes[row])].as_py()
        shown = repr(text if len(text) <= 40 else f"{text[:40]}…") if text else "the empty cell"
        more = self.rows_with(mask) - 1
        return ReadError(
            f"{self.sheet.title}, row {self.sheet.row_numbers[row]}, column {self.name!r}"
            f"{f' (and {more:,} more)' if more else ''}: {shown} {problem}"
        )


def matches(texts: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)


def among(texts: pa.Array, choices: Sequence[str]) -> np.ndarray:
    """Which texts are one of the choices, in any letter case."""
    wanted = pc.utf8_lower(pa.array(choices, pa.string()))
    return pc.is_in(pc.utf8_lower(texts), wanted).to_numpy(zero_copy_only=False)
