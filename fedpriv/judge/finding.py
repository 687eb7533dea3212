"""What a game found: a score, its interval and a verdict, with the files behind them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fedpriv.results import LowFprRate, Verdict
from fedpriv.scenario.schema import Level
from fedpriv.threat import Guess, NoGuess
from fedpriv.verdicts import MARGIN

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
    files: Mapping[str, np.ndarray | Table | list[Any]] = field(default_factory=dict)
    """An array is saved as `.npy`, a table (column name to values) as `.csv`, a list as `.json`."""
    rates: Sequence[LowFprRate] = ()
    worst_of: int = 1
    control: "Finding | None" = None
    """What the same attack found without the defences."""
    noticed: Sequence[str] = ()
    """What an honest client could have noticed of a malicious server."""
    error: str | None = None
    suffix: str = ""
    """Tells a second result of one attack from the first: its id becomes `ID-suffix`."""

    @property
    def exceeds_bound(self) -> bool:
        """Whether the whole interval, read either way round, lies above what the proof allows."""
        if self.interval is None or self.bound is None or self.verdict != "leaks":
            return False
        low, high = self.interval
        backwards = self.metric in ("auc", "gain")
        return low > self.bound or (backwards and 2 * (self.chance or 0) - high > self.bound)

    @property
    def is_bounded_near_chance(self) -> bool:
        """Whether the proof alone holds every attacker within the margin of chance."""
        return self.bound is not None and self.bound <= (self.chance or 0) + MARGIN

    def doubted(self, *reasons: str | None) -> "Finding":
        """The same, with any reasons why a low score would be no evidence. A leak stays a leak."""
        given = list(filter(None, reasons))
        if not given:
            return self
        if self.verdict == "leaks":
            return replace(self, doubtful=True)
        return replace(self, doubtful=True, verdict="inconclusive", notes=[*self.notes, *given])

    def with_caveats_of(self, *guesses: Guess) -> "Finding":
        """The same, with the notes and the doubts of the guesses that were scored."""
        notes = dict.fromkeys(note for guess in guesses for note in guess.notes)
        doubts = dict.fromkeys(guess.doubt for guess in guesses)
        return replace(self, notes=[*notes, *self.notes]).doubted(*doubts)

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
