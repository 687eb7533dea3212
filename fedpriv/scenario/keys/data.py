"""The keys that say where the records come from, and who holds them."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fedpriv.scenario.keys.base import (
    Count,
    Factory,
    Positive,
    Section,
)


class DataConfig(Section):
    """Where the records come from."""

    name: str | None = None
    """A named data set; `fedpriv list` shows them."""
    path: str | None = None
    """A table, an `.npz` file, an IDX folder or a folder of class folders."""
    clients: dict[str, str] | None = None
    """Client name to path: one source for each client."""
    factory: Factory | None = None
    """`file.py:function` that returns train and test Datasets, and optionally owners."""
    task: str = "classification"
    """What the model predicts: `classification`, or `file.py:Class` of your own `Task`."""
    label: str | None = None
    """The table's label column."""
    owner: str | None = None
    """The table's column that says who holds a record. Never a feature."""
    person: str | None = None
    """The table's column that says whom a record is about. Never a feature."""
    max_records_per_person: Count | None = None
    """Keep at most this many records of each person, which caps the person's ε."""
    drop: list[str] = []
    """Columns to leave out."""
    drop_unlabelled: bool = False
    """Leave out a table's rows that have no label. By default they are an error."""
    repeated_columns: Literal["first", "last", "all"] | None = None
    """Which to read of unequal columns with one name. `all` names the second `NAME (2)`."""
    test_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.2
    """The share kept for testing, where the source has no test split."""
    categorical: list[str] = []
    """Columns to read as categories although they hold numbers, such as postcodes."""
    categories: dict[str, Annotated[list[str | int | bool], Field(min_length=1)]] = {}
    """Column to its possible values. By default, those that recur in the test split."""
    ranges: dict[str, Annotated[list[float], Field(min_length=2, max_length=2)]] = {}
    """Numeric column to its least and greatest value. By default the test split sets the scale."""
    missing: list[str | int | float] = []
    """Cell values that mean missing, besides an empty cell, `NA`, `?` and the like."""
    header: list[str] | None = None
    """The column names of a table that has no header row."""
    decimal: Literal[".", ","] | None = None
    """A table's decimal mark, where its numbers leave that open."""
    date_order: Literal["day_first", "month_first", "year_first"] | None = None
    """How to read a date such as 01/02/2024 or 21-06-22, where the column leaves that open."""
    encoding: str | None = None
    """A text table's encoding. By default UTF-8, UTF-16 or Windows-1252, whichever fits."""
    sheet: str | None = None
    """A workbook's sheet. By default the one that has the label column."""
    image_size: Annotated[list[Count], Field(min_length=2, max_length=2)] | None = None
    """Height and width for a folder's images. By default the commonest size, at most 256."""
    class_is_person: bool = False
    """Each class is one person, as with faces, so a class-level leak exposes someone."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._one_of("name", "path", "clients", "factory")
        self._only_with(self.person is not None, "person", "max_records_per_person")
        return self


class PartitionConfig(Section):
    """How the records are dealt to clients."""

    kind: Literal["iid", "dirichlet", "by_label", "by_owner"] = "iid"
    """`by_owner` makes one client of each owner."""
    clients: Count | None = None
    """The number of clients. By default: one for each list or owner given, otherwise 2."""
    records_per_client: Count | list[Count] | None = None
    """One number, or one for each client. By default all records, less those the attacks need."""
    alpha: Positive | None = None
    """For `dirichlet`: the concentration. Smaller is more skewed."""
    labels: list[list[int | str]] | None = None
    """For `by_label`: each client's classes, by number or name."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        for kind, key in (("dirichlet", "alpha"), ("by_label", "labels")):
            self._only_with(self.kind == kind, f"kind: {kind}", key)
            if self.kind == kind:
                self._one_of(key)
        return self
