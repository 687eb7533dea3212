"""What every reader returns: records as they are stored, before any split or scaling."""

import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np


class ReadError(Exception):
    """A source cannot be used. The loader puts the scenario's key before the message."""


@dataclass(frozen=True, eq=False)
class Coded:
    """A text for each row, stored as an index into `names`, or -1 where there is none."""

    codes: np.ndarray
    names: tuple[str, ...]

    @classmethod
    def of(cls, values: np.ndarray | Sequence[str] | Sequence[int]) -> "Coded":
        """Number the distinct values in natural order, so that s2 comes before s10."""
        distinct, codes = np.unique(np.asarray(values), return_inverse=True)
        return cls(codes.astype(np.int64), tuple(map(str, distinct.tolist()))).in_order()

    @classmethod
    def join(cls, parts: Sequence["Coded"]) -> "Coded":
        names = tuple(dict.fromkeys(name for part in parts for name in part.names))
        return cls(np.concatenate([part.renumbered(names).codes for part in parts]), names)

    @classmethod
    def runs(cls, names: Sequence[str], lengths: Sequence[int]) -> "Coded":
        """Each name in turn, for so many rows."""
        return cls(np.repeat(np.arange(len(names)), lengths), tuple(names))

    def in_order(self) -> "Coded":
        return self.renumbered(sorted(self.names, key=natural_order))

    def renumbered(self, names: Sequence[str]) -> "Coded":
        """The same texts under other numbers. A text that is not among `names` becomes -1."""
        place = {name: number for number, name in enumerate(names)}
        table = np.array([*(place.get(name, -1) for name in self.names), -1], dtype=np.int64)
        return Coded(table[self.codes], tuple(names))


@dataclass(frozen=True, kw_only=True)
class Field:
    """A table's feature column. Its values are numbers, or indices into `categories`."""

    name: str
    reading: str
    categories: tuple[str, ...] | None = None
    bounds: tuple[float, float] | None = None
    is_stated: bool = False
    """The scenario gave the categories or the bounds, so no record decides the encoding."""
    absent_at: tuple[str, ...] = ()
    """The sites that the scenario says have no such column."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Source:
    """Images are N × C × H × W, as uint8 or in [0, 1]. Other arrays are float32.

    A table has `fields`, and one float64 column for each, with NaN for a missing value.
    A source with `texts` has no column in `x`.
    """

    x: np.ndarray
    labels: Coded
    is_image: bool
    texts: Coded | None = None
    is_test: np.ndarray | None = None
    """The source's own test split, if it has one."""
    is_unsplit: np.ndarray | None = None
    """Beside `is_test`: the rows of the sites that gave no test file, and still need a split."""
    label_columns: tuple[str, ...] = ()
    """The columns, or conditions, behind the label."""
    groups: Mapping[str, tuple[Field, np.ndarray]] = field(default_factory=dict)
    """The columns of `evaluation.groups`, read as features are."""
    owners: Coded | None = None
    persons: Coded | None = None
    person_links: np.ndarray | None = None
    local_owners: frozenset[int] = frozenset()
    """This and `person_links` are as in `Dataset`."""
    spelling_links: np.ndarray | None = None
    """As `person_links`, without those between visits. The test split goes by these, so that
    stored runs resume on the rows that they began with."""
    class_is_person: bool = False
    fields: tuple[Field, ...] = ()
    roles: tuple[tuple[str, str], ...] = ()
    """Each of a table's columns in the file's order, with its use if it is no feature."""
    warnings: tuple[str, ...] = ()


def unused_split_warning(paths: Sequence[object], has_split: Sequence[bool]) -> tuple[str, ...]:
    """Sites' own test splits are used only if every site has one."""
    if all(has_split) or not any(has_split):
        return ()
    return (
        f"{paths[has_split.index(True)]} has a test split and {paths[has_split.index(False)]} has "
        "none, so all records were pooled and split anew, and some test records are trained on. "
        "To keep the splits, give every site one.",
    )


def plain_name(name: str) -> str:
    """A file's name as the same text on every system and in every locale."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="replace"))


def folded(text: str) -> str:
    """What is left of a category when letter case and a closing full stop are ignored."""
    return text.casefold().removesuffix(".")


def natural_order(text: str) -> tuple[list[tuple[float, str]], str]:
    """A sort key that compares numerals by value and ignores letter case."""
    if re.fullmatch(r"-?[0-9]{1,18}(\.[0-9]+)?", text):
        return [(-np.inf, ""), (float(text), "")], text
    parts = re.split(r"([0-9]{1,18})", text.casefold())
    return [(int(part), "") if odd % 2 else (0, part) for odd, part in enumerate(parts)], text
