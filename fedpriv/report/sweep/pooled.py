"""One attack over the seeds of one setting: a pooled score, and the verdict that it earns."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from fedpriv.report import wording
from fedpriv.report.sweep.spread import Spread, over_seeds
from fedpriv.report.threats import Opponent
from fedpriv.results import AttackResult
from fedpriv.verdicts import (
    AUDIT,
    MARGIN,
    NO_CREDIT,
    REVERSIBLE,
    Interval,
    Size,
    Verdict,
    allowing_for,
    highest_reading,
    size_of,
    verdict_of,
)

_SHARES = ("auc", "top1", "accepted", "recovered")
_Z = 1.96
_FALSE_ALARMS = 0.05


def pooled_score(
    scored: Sequence[tuple[float | None, Interval | None]], shared: float = 0.0
) -> Spread | None:
    """The mean of the runs' scores, with the interval that their own intervals give it.

    `shared` is the part of each run's variance that all of them have in common.

    Where the runs differ by more than those explain (Cochran's test, at 20%), it is widened to
    Student's interval. None if a run has no score, since the others' mean would be biased.
    """
    spread = over_seeds(score for score, _ in scored)
    own = [(score, *interval) for score, interval in scored if score is not None and interval]
    if spread is None or len(own) < len(scored):
        return spread
    factor = math.sqrt(1 + shared * (len(own) - 1)) / len(own)
    low = spread.mean - factor * math.hypot(*(score - low for score, low, _ in own))
    high = spread.mean + factor * math.hypot(*(high - score for score, _, high in own))
    if spread.low is not None and spread.high is not None:
        from scipy.special import chdtri

        variance = statistics.fmean(((high - low) / 2 / _Z) ** 2 for _, low, high in own)
        scatter = sum((score - spread.mean) ** 2 for score, _, _ in own)
        if scatter > variance * chdtri(len(own) - 1, 0.2):
            low, high = min(low, spread.low), max(high, spread.high)
    return Spread(spread.mean, low, high)


def _reading(result: AttackResult, interval: Interval | None) -> float | None:
    return highest_reading(result.metric, interval, result.chance or 0) if interval else None


@dataclass(frozen=True)
class Standing:
    """What an attack's seeds come to. Limits are judged on this."""

    verdict: Verdict
    highest: float | None
    """The highest score that the evidence allows. None where the attack did not run."""
    note: str = ""
    """Why it differs from what the setting's own seeds show, if it does."""


@dataclass(frozen=True)
class Pooled:
    results: list[AttackResult]
    """One for each seed."""
    attacks: int = 1
    """How many attacks the setting has, any of which could leak by luck."""
    shared: float = 0.0
    """The part of a seed's variance that more seeds do not average away."""
    settings: int = 1
    """How many of the sweep's settings were attacked, any of which could leak by luck."""
    revised: Standing | None = None
    """The standing in the light of the same setting with more or less noise."""

    @property
    def first(self) -> AttackResult:
        return self.results[0]

    @property
    def title(self) -> str:
        """Its id, and who ran it if that is a coalition or a malicious server."""
        first = self.first
        return first.id + f", by {Opponent.of(first).name()}" * first.is_beyond_curious

    @property
    def verdict(self) -> Verdict:
        return self.standing.verdict

    @cached_property
    def standing(self) -> Standing:
        return self.revised or Standing(self._verdict, self._highest)

    @cached_property
    def sure_leaks(self) -> list[AttackResult]:
        """The seeds whose own leak is beyond what luck explains in the whole sweep."""
        tests = self._tests * len(self.results)
        return [e for e in self.results if e.verdict == "leaks" and not e.could_be_luck(tests)]

    @property
    def is_doubtful(self) -> bool:
        """A low score is no evidence. A control that only lacked power is judged over all seeds."""
        return any(each.doubtful and NO_CREDIT not in each.notes for each in self.results)

    @property
    def _tests(self) -> int:
        """With several seeds, half of the risk goes to the pooled score and half to single ones."""
        return (1 + (len(self.results) > 1)) * self.attacks * self.settings

    @property
    def _verdict(self) -> Verdict:
        """`leaks` if the pooled score or any one seed's does, beyond what luck explains among the
        sweep's settings, attacks and seeds. `not_detected` needs all that it does in one run."""
        if self.sure_leaks:
            return "leaks"
        if self._worst or self.first.metric == AUDIT:
            if all(each.verdict == "not_detected" for each in self.results):
                return "not_detected"
            is_near = bool(self._worst) and self._is_at_most(self._highest, MARGIN)
        elif self._verdict_of(self.score, self._tests) == "leaks":
            return "leaks"
        else:
            is_near = self._verdict_of(self.score, 1) == "not_detected"
        is_trusted = not self.is_doubtful and self._passes_control and not self._leaks_too_often
        return "not_detected" if is_trusted and is_near else "inconclusive"

    @property
    def _leaks_too_often(self) -> bool:
        """More seeds leak on their own than false alarms explain, as two of three do."""
        from scipy.special import bdtrc

        leaks = sum(each.verdict == "leaks" for each in self.results)
        return leaks > 0 and bdtrc(leaks - 1, len(self.results), _FALSE_ALARMS) < _FALSE_ALARMS

    @cached_property
    def _highest(self) -> float | None:
        """The highest score that the seeds' evidence allows, or None if an attack did not run."""
        readings = [_reading(each, each.interval) for each in self.results]
        if None in readings or self.score is None:
            return None
        if self._worst or self.first.metric == AUDIT:
            # Each seed's reading covers its own worst victim, so their mean covers the mean.
            pooled = statistics.fmean(each or 0 for each in readings)
        else:
            pooled = self._reading_of(self.score) or 0
        single = [_reading(each, each.interval) or 0 for each in self.sure_leaks]
        victims = [each.metrics.get("worst_victim_high") or 0 for each in self.sure_leaks]
        return max([pooled, *single, *victims])

    def control_allows(self, limit: float) -> bool:
        """An inconclusive control does no harm if it meets the limit itself, or the proof does."""
        if self._passes_control or (self.bound is not None and self.bound <= limit):
            return True
        reading = self._reading_of(self.undefended)
        return reading is not None and reading <= limit

    @property
    def size(self) -> Size | None:
        if self.verdict != "leaks" or self.first.metric == AUDIT:
            return None
        sizes = [each.size for each in self.results if not each.could_be_luck(len(self.results))]
        if self.score and self.chance is not None:
            sizes.append(size_of(self.first.metric, self.score.mean, self.chance))
        return next((size for size in ("large", "moderate", "slight") if size in sizes), None)

    @property
    def score_name(self) -> str:
        return wording.score_name(*self.results)

    @property
    def is_audit_below_proof(self) -> bool:
        return all(wording.audit_agrees(each) for each in self.results)

    @property
    def label(self) -> wording.Label:
        if self.is_audit_below_proof:
            return wording.agreement(self.results)
        return wording.Label(self.verdict, self.size)

    @property
    def tally(self) -> str:
        """What a reader needs to know of the single seeds."""
        seeds = len(self.results)
        if self.standing.note:
            return f"({self.standing.note})"
        if worst := self._worst:
            return f"worst of {worst.worst_of} victims" + f" and {seeds} seeds" * (seeds > 1)
        leaks = sum(each.verdict == "leaks" for each in self.results)
        shown = seeds > 1 and 0 < leaks < seeds and self.first.metric != AUDIT
        scores = [each.score or 0 for each in self.results if each.verdict == "leaks"]
        furthest = max(scores, key=lambda score: abs(score - (self.chance or 0)), default=0)
        return f"(a leak in {leaks} of {seeds} seeds, at worst {wording.number(furthest)})" * shown

    @property
    def bound(self) -> float | None:
        bounds = [each.bound for each in self.results if each.bound is not None]
        return max(bounds) if len(bounds) == len(self.results) else None

    @property
    def chance(self) -> float | None:
        spread = over_seeds(each.chance for each in self.results)
        return spread.mean if spread else None

    @cached_property
    def score(self) -> Spread | None:
        """The mean over the seeds. Scores that are each the worst of several victims' would give a
        mean above chance with no leak at all, so the worst of them is shown."""
        if self.first.metric == AUDIT or any(each.score is None for each in self.results):
            return over_seeds(each.score for each in self.results)
        if (worst := self._worst) and worst.score is not None and worst.interval:
            spread = Spread(
                worst.score, *allowing_for(len(self.results), worst.score, worst.interval)
            )
        else:
            spread = pooled_score(
                [(e.score, e.interval) for e in self.results], self.shared
            ) or Spread(math.nan)
        return spread.within(0.0, 1.0) if self.first.metric in _SHARES else spread

    @cached_property
    def undefended(self) -> Spread | None:
        """The positive control's score, over the seeds that needed one."""
        controls = [
            (e.undefended, e.undefended_interval) for e in self.results if e.undefended_verdict
        ]
        if self._worst:
            known = [Spread(score, *ends) for score, ends in controls if score is not None and ends]
            return max(known, default=None)
        spread = pooled_score(controls, self.shared)
        return spread.within(0.0, 1.0) if spread and self.first.metric in _SHARES else spread

    @property
    def score_text(self) -> str:
        if not self.score:
            return "could not run"
        control = f"; undefended {self.undefended}" if self.undefended else ""
        return f"attacker's {self.score_name} {self.score}{control}"

    def metric(self, name: str) -> Spread | None:
        if worst := self._worst:
            return over_seeds([worst.metrics.get(name)])
        return over_seeds(each.metrics.get(name) for each in self.results)

    @property
    def _worst(self) -> AttackResult | None:
        """The seed furthest from chance, if any score was picked as the worst of several."""
        picked = [each for each in self.results if each.worst_of > 1]
        return max(picked, key=lambda e: abs((e.score or 0) - (e.chance or 0)), default=None)

    @property
    def _passes_control(self) -> bool:
        verdicts = {each.undefended_verdict for each in self.results}
        if self._is_at_most(self.bound, MARGIN) or "inconclusive" not in verdicts:
            return True
        return self._verdict_of(self.undefended, 1) != "inconclusive"

    def _is_at_most(self, score: float | None, above_chance: float) -> bool:
        return score is not None and score <= (self.chance or 0) + above_chance

    def _reading_of(self, spread: Spread | None) -> float | None:
        interval = spread.interval if spread else None
        return highest_reading(self.first.metric, interval, self.chance or 0) if interval else None

    def _verdict_of(self, spread: Spread | None, tests: int) -> Verdict:
        if spread is None or spread.low is None or spread.high is None or self.chance is None:
            return "inconclusive"
        interval = allowing_for(tests, spread.mean, (spread.low, spread.high))
        reversible = self.first.metric in REVERSIBLE
        return verdict_of(spread.mean, interval, self.chance, reversible=reversible)
