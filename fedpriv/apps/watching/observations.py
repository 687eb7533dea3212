"""What the audit sees of the app's code, and what it can tell a replay to do differently."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

Kind = Literal["dp_sgd", "local_dp", "central_dp"]
"""Noise on each step's gradient; on a client's whole update; or on the server's mean."""
Site = tuple[str, int]
"""The file and line that ask a library for noise."""


@dataclass(frozen=True)
class Seeding:
    """The app gave a generator this seed."""

    seed: int | None
    """None where it is not one whole number."""
    place: str


@dataclass(frozen=True, kw_only=True, eq=False)
class Draw:
    """One request for Gaussian noise."""

    site: Site
    place: str
    """The app's own line that led to it."""
    size: int
    values: np.ndarray
    """At a deviation of 1. Only the first few, outside a replay."""
    seeding: Seeding | None


@dataclass(frozen=True, kw_only=True)
class Mechanism:
    """What a library, or the user, says of a release. The checks test it."""

    kind: Kind
    name: str
    clip_norm: float
    noise_multiplier: float
    """The deviation of the noise on the sum, over `clip_norm`."""
    place: str = ""
    is_declared: bool = False
    """The user's word, and not a library's."""
    divisor: float | None = None
    """What the noised sum is divided by."""
    sample_rate: float | None = None
    count_noise: float | None = None
    """For adaptive clipping: the deviation of the noise on the count."""
    clips_at_client: bool = False
    stated_sensitivity: float | None = None
    """For `LocalDpMod`, whose noise follows from this and not from its clip."""
    obstacle: str | None = None
    """Why replays cannot test it."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Batch:
    """What a loader fetched. Rows count in the dataset that underlies any `Subset`."""

    source: int
    rows: np.ndarray
    population: int
    """How many records the loader draws from."""
    sample_rate: float | None
    """Set if the loader's sampler is Opacus's Poisson sampler."""
    place: str


@dataclass(kw_only=True, eq=False)
class Release:
    """A noised value, from which the app goes on."""

    kind: Kind
    at: Literal["gradient", "weights", "message"]
    """Where it is read: as the optimizer gets it, in the model, or in what is sent."""
    mechanism: Mechanism | None
    """None for noise that nobody has declared."""
    draws: list[Draw]
    names: list[str]
    batches: list[Batch]
    """Those fetched and trained on since the release before."""
    inputs: np.ndarray
    """The hash of each row that a model was trained on since the release before."""
    values: list[np.ndarray] | None = None
    start: list[np.ndarray] | None = None
    """The weights before the update. Like `values`, it is kept only in a replay."""

    @property
    def place(self) -> str:
        drawn = self.draws[0].place if self.draws else ""
        return (self.mechanism.place if self.mechanism else "") or drawn


@dataclass(frozen=True, kw_only=True)
class Report:
    """An ε that the app asked a library for, or told it to meet."""

    by: Literal["accountant", "calibration", "local_dp_mod"]
    epsilon: float
    delta: float
    steps: int
    """How many noised steps it covers."""
    place: str


@dataclass(frozen=True, kw_only=True, eq=False)
class Table:
    """The records that one loader or dataset holds."""

    source: int
    rows: np.ndarray
    hashes: np.ndarray
    """Of each record's features."""
    is_named: bool
    """The function in `--data` returned it."""
    stored_rows: int | None = None
    """Set if the dataset makes its samples from an array with another number of rows."""
    x: np.ndarray | None = None
    y: np.ndarray | None = None

    @property
    def key(self) -> tuple[int, int]:
        return self.source, hash(self.rows.tobytes())


@dataclass(kw_only=True, eq=False)
class Observed:
    """All that was seen while the app handled one message, or while its server ran."""

    releases: list[Release] = field(default_factory=list)
    reports: list[Report] = field(default_factory=list)
    trained_on: list[Batch] = field(default_factory=list)
    inputs: set[int] = field(default_factory=set)
    """The hash of each row that a model was trained on."""
    tables: list[tuple[int, int]] = field(default_factory=list)
    """The keys of the tables that the turn built or read."""
    read: set[int] = field(default_factory=set)
    """The sources that a loader read, for training or not."""
    gradients: int = 0
    bare_steps: int = 0
    """An optimizer's steps that were no release."""
    skipped_empty: str | None = None
    """The place of a loop that took no step on an empty batch."""
    has_unread_noise: bool = False
    """Random numbers were drawn that could be noise, but that belong to no release."""
    optimizer: tuple[str, float] | None = None
    """Its name, and its learning rate."""
    buffers: dict[str, str] = field(default_factory=dict)
    """For the reply's arrays that are buffers of the model: their names there."""
    lines: frozenset[Site] = frozenset()
    """The app's own lines that ran."""
    seconds: float = 0.0
    answers: dict[Any, float] = field(default_factory=dict)
    """What slow accountants have answered in this process, by question."""
    clip_norms: list[float] = field(default_factory=list)
    """Under adaptive clipping: the norm after each round."""
    counts: list[float] = field(default_factory=list)
    """Under adaptive clipping: each round's noised count."""
    count_sites: set[Site] = field(default_factory=set)

    def of_kind(self, kind: Kind) -> list[Release]:
        return [release for release in self.releases if release.kind == kind]


@dataclass(frozen=True, kw_only=True)
class Change:
    """How a record is turned into another."""

    scale: float
    """Multiplies its features. With 0 they are blank."""
    label_shift: int | None = 1
    """Moves its label on by so many classes. None gives all records one label."""


Changes = Mapping[int, Mapping[Change, np.ndarray]]
"""By source: the rows that each change applies to."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Orders:
    """How a replay departs from the app's own course. By default it does not."""

    kind: Kind | None = None
    """The releases whose values are kept."""
    stride: int = 1
    """Only every so many are kept. The rest are replaced by the last one that was."""
    held: Mapping[int, list[np.ndarray]] | None = None
    """By number: what takes each release's place, once its own value is kept. All that follows
    from a release is then the same, whatever the records."""
    held_counts: tuple[float, ...] | None = None
    gains: Mapping[Site, float] = field(default_factory=dict)
    """Multiplies the noise that is drawn at these sites."""
    changes: Changes = field(default_factory=dict)
    only_inputs: frozenset[int] | None = None
    """A model's input with any other hash gets no gradient, as if its record were absent."""
    reads_tables: Literal["no", "hashes", "records"] = "no"
