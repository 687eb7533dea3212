"""A loaded data set, and how it was dealt to clients."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from fedpriv.data.readers.source import Coded
from fedpriv.errors import InputError, suggestion
from fedpriv.records import Column, Records
from fedpriv.tasks import Classification, Task

_FROM_CLASS_NAMES = Classification(outputs=0)


@dataclass(frozen=True, kw_only=True, eq=False)
class Dataset:
    """All records of a source. A record's row number is its name in result files."""

    records: Records
    train_rows: np.ndarray
    test_rows: np.ndarray
    test_is_random_split: bool
    """Test rows were cut at random from the same source, so they can be non-members."""
    is_given_test: np.ndarray | None = None
    """Where only some sites gave a test file: for each row, whether it is from one of those."""
    class_names: tuple[str, ...]
    sha256: str
    """Of the features and labels alone, whatever the file's spelling."""
    is_image: bool
    columns: tuple[Column, ...] = ()
    texts: tuple[str, ...] = ()
    """For text, each row's string as it was read, before any cut."""
    text_group: np.ndarray | None = None
    """For text, a number that a row shares with its copies: the texts that have the same tokens,
    or that differ only in letter case, spacing and punctuation."""
    owner: np.ndarray | None = None
    """For each row, an index into `owner_names`, or -1. Sites of `data.clients` are owners."""
    owner_names: tuple[str, ...] = ()
    person: np.ndarray | None = None
    """For each row, the number of the person whom it is about."""
    person_links: np.ndarray | None = None
    """For each person, the lowest number among those whose identifiers are so like theirs that
    they may be one, as 007 and 7 are. None where nobody's are."""
    local_owners: frozenset[int] = frozenset()
    """The owners whose persons cannot be matched with those of any other."""
    owners_are_sites: bool = False
    """A named data set came as one file for each site."""
    encoding_group: np.ndarray | None = None
    """For each row of a table whose test rows chose its encoding: a test row can be a non-member
    only beside a member of the same group. None where it can be one beside any."""
    groups: Mapping[str, Coded] = field(default_factory=dict)
    """For each entry of `evaluation.groups`, every row's group. A gap is a group of its own."""
    class_is_person: bool = False
    column_readings: tuple[tuple[str, str], ...] = ()
    """Each column's name, with how it was read, in words."""
    warnings: tuple[str, ...] = ()
    task: Task = _FROM_CLASS_NAMES
    """By default, classification into `class_names`. A task without classes has no such names."""

    def __post_init__(self) -> None:
        if self.task is _FROM_CLASS_NAMES:
            object.__setattr__(self, "task", Classification(outputs=len(self.class_names)))

    @cached_property
    def strata(self) -> np.ndarray:
        """For each row, the group within which games match records: for a classifier, its class."""
        return self.task.strata(self.records.y)

    @cached_property
    def unit(self) -> np.ndarray:
        """For each row, its person or else its own number: what is dealt, and counted, whole."""
        return np.arange(len(self.records)) if self.person is None else self.person

    @cached_property
    def linked_person(self) -> np.ndarray | None:
        """As `person`, with one number for all who may be one person. A person's ε goes by this."""
        if self.person is None or self.person_links is None:
            return self.person
        return self.person_links[self.person]

    @cached_property
    def random_test_rows(self) -> np.ndarray:
        """The test rows that chance alone kept from training. No others can be non-members."""
        if not self.test_is_random_split:
            return self.test_rows[:0]
        if self.is_given_test is None:
            return self.test_rows
        return self.test_rows[~self.is_given_test[self.test_rows]]

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.records.x.shape[1:]

    def class_number(self, label: int | str, key: str) -> int:
        """The class that the scenario's `key` means. Where classes are numerals, names win."""
        names = self.class_names
        if str(label) in names:
            return names.index(str(label))
        numerals = all(name.lstrip("-").isdigit() for name in names)
        if isinstance(label, int) and not numerals and 0 <= label < len(names):
            return label
        if isinstance(label, str) and len(names) <= 20:
            remedy = suggestion(label, names)
        else:
            remedy = f"Its {len(names)} classes run from {names[0]!r} to {names[-1]!r}."
        raise InputError(f"{key}: the data has no class {label!r}. {remedy}")


@dataclass(frozen=True, kw_only=True)
class Reserve:
    """What attacks would like to be left untrained on, where the scenario leaves that open."""

    records: int = 0
    """Spare records of all classes, for partitions that deal from one pool."""
    share_of_each_owner: float = 0.0
    """The share of each client's records to hold back, where a client is an owner or site."""
    owners: int = 0
    """Whole owners to leave out."""
    non_members: int | None = None
    """How many of `records` are to be compared with members. By default all."""

    @property
    def compared(self) -> int:
        return self.records if self.non_members is None else self.non_members

    def merged(self, other: "Reserve") -> "Reserve":
        return Reserve(
            records=max(self.records, other.records),
            share_of_each_owner=max(self.share_of_each_owner, other.share_of_each_owner),
            owners=max(self.owners, other.owners),
            non_members=max(self.compared, other.compared),
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class Dealing:
    """What the partition went by, for every row. Apart from this it went by chance alone."""

    pile: np.ndarray
    """Rows of one pile were dealt alike: all rows, or those of a class or an owner. -1 where no
    client can be dealt the row."""
    profile: np.ndarray
    """Equal for records, or persons, that have rows in the same piles. They were equally likely
    to go to any client, and to stay spare."""
    share: np.ndarray
    """The client for whom a spare row is kept where several victims need their own, or -1."""
    playable: np.ndarray | None = None
    """For text, the rows that may stand in a game. No two are copies, and none that is spare has a
    copy that is trained on."""

    @staticmethod
    def from_one_pile(rows: int) -> "Dealing":
        alike = np.zeros(rows, dtype=np.int64)
        return Dealing(pile=alike, profile=alike, share=alike - 1)


@dataclass(frozen=True, kw_only=True, eq=False)
class LeftOut:
    """How the owners who do not take part would have been dealt, had they been chosen."""

    rows: np.ndarray
    """The spare rows that they would have trained on."""
    size_class: np.ndarray
    """For every owner, how many of the clients' sizes it has the records for. Owners of one class
    were equally likely to be chosen, and those of class 0 could not be."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Split:
    """The rows that each client trains on, and the rows that nobody does."""

    rows: tuple[np.ndarray, ...]
    """Each client's rows, in random order."""
    names: tuple[str, ...]
    spare: np.ndarray
    """Rows from the members' sources that no client holds, in random order. Of texts, only those
    that are `Dealing.playable`."""
    owners: tuple[int, ...] | None = None
    """Each client's owner, where a client is one owner or site."""
    left_out: LeftOut | None = None
    """Set together with `owners`."""
    dealing: Dealing | None = None
    """None where the rows were not dealt by a partition."""

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(len(rows) for rows in self.rows)

    def distinct(self, rows: np.ndarray) -> np.ndarray:
        """Those of the rows that may stand in a game: all, unless some are copies of a text."""
        playable = self.dealing.playable if self.dealing else None
        return rows if playable is None else rows[playable[rows]]
