"""A game is the judge's side of one kind of question."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Protocol

import numpy as np

from fedpriv.accounting import Ledger
from fedpriv.data.dataset import Dataset, Reserve, Split
from fedpriv.mechanisms import GradientCanaries, Upload
from fedpriv.models import Network
from fedpriv.records import Records
from fedpriv.results import Verdict
from fedpriv.scenario.schema import Level, PartitionConfig
from fedpriv.streams import Streams
from fedpriv.threat import Adversary, Attack, NoGuess, Setting, Sighting, View, Watch

NOT_FINITE = NoGuess(
    "Some of its scores are not finite. If training diverged, lower the learning rate."
)


@dataclass(frozen=True, kw_only=True, eq=False)
class Case:
    """One attack on one victim, with the truth."""

    id: str
    attack: Attack
    setting: Setting
    dataset: Dataset
    split: Split
    network: Network
    """The untrained model. Clone it before use."""
    streams: Streams
    """The judge's own, the same for all attacks on this victim, so that equal games draw equal
    candidates. Never hand these to an attack."""
    attack_streams: Streams
    """The attack's own, the same for all attacks of this observer on this victim."""
    confidence: float = 0.95
    """Higher where the worst of several victims is reported."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Variation:
    """A copy of the federation with something changed, for an active attack or a control."""

    purpose: str
    """Shown beside the progress bar; it also keys the copy's random streams."""
    watch: Watch = Watch()  # noqa: RUF009 - frozen, so sharing the default is harmless
    listener: Callable[[Sighting], None] | None = None
    """Receives each watched sighting as it happens, in place of its being stored."""
    records: Records | None = None
    """In place of the data set's records. The test split stays as it is."""
    rows: Sequence[np.ndarray] | None = None
    """In place of each client's rows. There may be more or fewer clients."""
    extra_classes: int = 0
    adversary: Adversary | None = None
    """Takes the place of the case's attacker, in this process."""
    gradient_canaries: Mapping[int, GradientCanaries] = field(default_factory=dict)
    """By client."""
    fixed_updates: Mapping[int, Upload] = field(default_factory=dict)
    """By client: what stands in for its local training. Its mechanisms still apply."""
    absent: frozenset[int] = frozenset()
    """Clients that count towards the expected cohort but never upload."""


class Outcome(Protocol):
    """A finished federation."""

    @property
    def accuracy(self) -> float: ...

    @property
    def ledger(self) -> Ledger: ...

    def view(self, case: Case, watch: Watch, auxiliary: Records | None = None) -> View:
        """A fresh copy of what the case's observer saw, cut down to `watch`."""


class Laboratory(Protocol):
    """Where a game gets federations from."""

    @property
    def honest(self) -> Outcome: ...

    def rerun(self, case: Case, variation: Variation) -> Outcome:
        """Train a copy. It may be called inside `parallel_map`."""


Table = Mapping[str, Sequence[Any] | np.ndarray]


@dataclass(frozen=True, kw_only=True, eq=False)
class Finding:
    """A game's result. The fields are those of `AttackResult`."""

    level: Level
    metric: str
    verdict: Verdict
    summary: str
    score: float | None = None
    interval: tuple[float, float] | None = None
    chance: float | None = None
    notes: Sequence[str] = ()
    metrics: Mapping[str, float | None] = field(default_factory=dict)
    bound: float | None = None
    refuted: bool = False
    doubtful: bool = False
    files: Mapping[str, np.ndarray | Table] = field(default_factory=dict)
    """An array is saved as `.npy`, and a table (column name to values) as `.csv`."""
    suffix: str = ""
    """Tells a second result of one attack from the first: its id becomes `ID-suffix`."""

    @property
    def exceeds_bound(self) -> bool:
        return bool(self.interval and self.bound is not None and self.interval[0] > self.bound)

    def doubted(self, *reasons: str | None) -> "Finding":
        """The same, with any reasons why a low score would be no evidence. A leak stays a leak."""
        given = list(filter(None, reasons))
        if not given:
            return self
        if self.verdict == "leaks":
            return replace(self, doubtful=True)
        return replace(self, doubtful=True, verdict="inconclusive", notes=[*self.notes, *given])

    @staticmethod
    def failed(level: Level, metric: str, failure: NoGuess, suffix: str = "") -> "Finding":
        return Finding(
            level=level,
            metric=metric,
            verdict="inconclusive",
            summary=f"The attack could not run, so it shows nothing. {failure.reason}",
            doubtful=True,
            suffix=suffix,
        )


class Game(ABC):
    """Built before training, so the constructor raises InputError if the data do not suffice.

    A malformed guess (a wrong shape, a NaN) is a RunError or an inconclusive finding.
    """

    per_victim: ClassVar[bool] = True
    """False where the question is about all clients at once; `setting.victim` is then None."""

    def __init__(self, case: Case, question: Any) -> None:
        self.case = case
        self.question = question

    @classmethod
    def reserve(cls, question: Any, dataset: Dataset, partition: PartitionConfig) -> Reserve:
        """What the game would like no client to train on."""
        return Reserve()

    @abstractmethod
    def levels(self) -> Mapping[str, Level]:
        """The level of each finding that `play` returns, by suffix."""

    def watch(self) -> Watch:
        """What to keep of the honest run."""
        return self.question.watch

    @abstractmethod
    def play(self, laboratory: Laboratory) -> list[Finding]:
        """Put the challenge to the attack, and score its guess."""
