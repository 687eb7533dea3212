"""The keys that say where the records come from, and who holds them."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fedpriv.scenario.keys.base import (
    Count,
    Factory,
    Positive,
    Section,
    TextOrObject,
)
from fedpriv.usercode.objects import names_object

Decimal = Literal[".", ","]
DateOrder = Literal["day_first", "month_first", "year_first"]
Repeated = Literal["first", "last", "all"]
ValueMaps = dict[str, dict[str, str | int | float | bool | None]]

OUTCOME_TASKS = ("regression", "multilabel", "survival")
"""The bundled tasks whose labels are numbers, not classes."""
PERSON_KEYS = ("max_records_per_person", "local_persons", "similar_persons")
"""The keys that apply only with `data.person`."""
TEXT_KEYS = ("max_tokens", "min_words")
"""The keys that apply only to text."""


class ConversionConfig(Section):
    """A change of unit: (value - subtract) × multiply / divide + add."""

    subtract: float = 0.0
    """Taken off first, such as 32 from degrees Fahrenheit."""
    multiply: float = 1.0
    """Such as 2.54, from inches to centimetres."""
    divide: float = 1.0
    """Such as 24, from hours to days."""
    add: float = 0.0
    """Added last."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.multiply and self.divide):
            raise ValueError("multiply and divide cannot be 0. Give the ratio of the two units")
        return self


class SiteConfig(Section):
    """One site's export, and how it differs from the other sites'."""

    path: TextOrObject
    """The site's records. From Python, also a DataFrame, here or as `frame`."""
    test: TextOrObject | None = None
    """Its test records. By default `data.test_fraction` of `path` is kept for testing."""
    drop: list[str] = []
    """Columns to leave out of this site's files, such as one that no other site has."""
    rename: dict[str, str] = {}
    """A column's name in the file to its name in the scenario."""
    values: ValueMaps = {}
    """Column to {this site's value: the common value}. `null` makes a value missing."""
    convert: dict[str, ConversionConfig] = {}
    """Numeric column to the arithmetic that gives the common unit."""
    absent: list[str] = []
    """Columns that other sites have and this one lacks. They are missing in all its records."""
    local_persons: bool = False
    """Its `data.person` numbers are its own, so they cannot be matched with another site's."""
    missing: list[str | int | float] = []
    """Cell values that mean missing here, besides those of `data.missing`."""
    header: list[str] | None = None
    """As `data.header`, for this site."""
    decimal: Decimal | None = None
    """As `data.decimal`, for this site."""
    date_order: DateOrder | None = None
    """As `data.date_order`, for this site."""
    encoding: str | None = None
    """As `data.encoding`, for this site."""
    sheet: str | None = None
    """As `data.sheet`, for this site."""
    repeated_columns: Repeated | None = None
    """As `data.repeated_columns`, for this site."""


class DataConfig(Section):
    """Where the records come from."""

    name: str | None = None
    """A named data set; `fedpriv list` shows them."""
    path: TextOrObject | None = None
    """A table, JSON Lines, an `.npz` file, an IDX folder or a folder of class folders."""
    frame: TextOrObject | None = None
    """From Python: a pandas DataFrame, read as the same table in a file would be."""
    test: TextOrObject | None = None
    """With `path` or `frame`: the test records, as a source of the same kind."""
    clients: dict[str, TextOrObject | SiteConfig] | None = None
    """Client name to its path, or to a section that says how its export differs."""
    factory: Factory | None = None
    """`file.py:function` that returns train and test Datasets, and optionally owners."""
    task: TextOrObject = "classification"
    """What the model predicts: `classification`, `regression`, `multilabel`, `survival`,
    `language_model`, or `file.py:Class` of your own `Task`."""
    text: str | None = None
    """The column of free text. It is the model's only input, and needs `model.pretrained`."""
    max_tokens: Count | None = None
    """Cut each text to so many tokens, with the special ones. By default, the model's limit."""
    min_words: Count | None = None
    """Leave out the texts that have fewer words."""
    label: str | Annotated[list[str], Field(min_length=1)] | None = None
    """The table's label column, or a condition on one, such as `num > 0`. For `multilabel`, a
    list of those; for `survival`, the time."""
    event: str | None = None
    """For `survival`: the column, or a condition, that says whether the event was seen."""
    owner: str | None = None
    """The table's column that says who holds a record. Never a feature."""
    person: str | None = None
    """The table's column that says whom a record is about. Never a feature."""
    local_persons: bool = False
    """Each site or owner numbers its own persons, so they cannot be matched between sites."""
    similar_persons: Literal["one", "distinct"] = "one"
    """Whether a person's ε counts identifiers such as `007`, `7` and `P7` as one person."""
    max_records_per_person: Count | None = None
    """Keep at most this many records of each person, which caps the person's ε."""
    drop: list[str] = []
    """Columns to leave out."""
    drop_unlabelled: bool = False
    """Leave out a table's rows that have no label. By default they are an error."""
    repeated_columns: Repeated | None = None
    """Which to read of unequal columns with one name. `all` names the second `NAME (2)`."""
    test_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.2
    """The share kept for testing, where the source has no test split."""
    max_test_records: Count | None = None
    """Test on a random sample of at most this size, and leave the other test records unused."""
    categorical: list[str] = []
    """Columns to read as categories although they hold numbers, such as postcodes."""
    categories: dict[str, Annotated[list[str | int | bool], Field(min_length=1)]] = {}
    """Column to its possible values. By default, those that recur in the test split."""
    ranges: dict[str, Annotated[list[float], Field(min_length=2, max_length=2)]] = {}
    """Numeric column to its least and greatest value. By default the test split sets the scale."""
    missing: list[str | int | float] = []
    """Cell values that mean missing, besides an empty cell, `NA`, `?` and the like."""
    values: ValueMaps = {}
    """Column to {value: what to read in its place}, in every file. `null` makes it missing."""
    header: list[str] | None = None
    """The column names of a table that has no header row."""
    decimal: Decimal | None = None
    """A table's decimal mark, where its numbers leave that open."""
    date_order: DateOrder | None = None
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
        self._one_of("name", "path", "frame", "clients", "factory")
        has_persons = self.person is not None or self.name == "parkinsons"
        self._only_with(has_persons, "person", *PERSON_KEYS)
        self._check_text()
        if self.test is not None and self.clients is not None:
            raise ValueError("test is for one source. Give each site's as data.clients.NAME.test")
        self._only_with(self.source is not None, "path", "test")
        if self.frame is not None and not names_object(str(self.frame)):
            raise ValueError("frame takes a DataFrame, from Python. Name a file as path")
        has_sites = self.clients is not None or self.owner is not None
        self._only_with(has_sites, "clients or owner", "local_persons")
        for name, site in self.sites.items():
            if site.local_persons and self.person is None:
                raise ValueError(f"clients.{name}.local_persons needs data.person. Set that")
        one_column = self.task in ("classification", "regression")
        self._only_with(not one_column and self.task != "multilabel", "task: survival", "event")
        if isinstance(self.label, list) and (one_column or self.task == "survival"):
            raise ValueError("label is a list only with task: multilabel. Name one column")
        return self

    def _check_text(self) -> None:
        self._only_with(self.has_text, "text", *TEXT_KEYS)
        if self.task == "language_model" and not self.has_text:
            raise ValueError("language_model needs text. Name the column in data.text")
        if self.task == "language_model" and self.label_terms:
            raise ValueError("a language model has no label. Remove data.label, or data.task")

    @property
    def has_text(self) -> bool:
        return self.text is not None or self.name == "mrda"

    @property
    def header_terms(self) -> tuple[str, ...]:
        """What a table's header row is known by: the label's terms, and the text's column."""
        return self.label_terms + ((self.text,) if self.text is not None else ())

    @property
    def source(self) -> str | None:
        """`path` or `frame`, which are read alike."""
        return self.frame if self.path is None else self.path

    @property
    def sites(self) -> dict[str, SiteConfig]:
        """Each of `clients` as a section."""
        return {
            name: SiteConfig(path=site) if isinstance(site, str) else site
            for name, site in (self.clients or {}).items()
        }

    @property
    def has_test_files(self) -> bool:
        return self.test is not None or any(site.test is not None for site in self.sites.values())

    @property
    def label_terms(self) -> tuple[str, ...]:
        """The columns or conditions that make up the label. For survival, the time comes first."""
        labels = self.label if isinstance(self.label, list) else [self.label]
        return tuple(each for each in (*labels, self.event) if each is not None)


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
