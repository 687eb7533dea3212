"""The runs of a sweep that differ only in their seed, with means and intervals."""

import json
import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from fedpriv.accounting import Guarantee
from fedpriv.report import wording
from fedpriv.report.sharing import shareable_point
from fedpriv.report.sweep.results import SweepResults, SweptRun, describe_point
from fedpriv.results import AttackResult, Results

_SHARES = ("auc", "top1", "accepted", "recovered")


class Spread(NamedTuple):
    """A mean with its 95% interval. One seed alone gives no interval."""

    mean: float
    low: float | None = None
    high: float | None = None

    def within(self, least: float, most: float) -> "Spread":
        if self.low is None or self.high is None:
            return self
        return Spread(self.mean, max(self.low, least), min(self.high, most))

    def __str__(self) -> str:
        ends = (
            ""
            if self.low is None
            else f" [{wording.number(self.low)}, {wording.number(self.high)}]"
        )
        return wording.number(self.mean) + ends


def over_seeds(values: Iterable[float | None]) -> Spread | None:
    """Student's interval. None if a seed lacks the value: the others' mean would be biased."""
    listed = list(values)
    known = [value for value in listed if value is not None]
    if not known or len(known) < len(listed):
        return None
    mean = statistics.fmean(known)
    if len(known) == 1:
        return Spread(mean)
    from scipy.special import stdtrit

    width = float(stdtrit(len(known) - 1, 0.975)) * statistics.stdev(known) / math.sqrt(len(known))
    return Spread(mean, mean - width, mean + width)


@dataclass(frozen=True)
class Pooled:
    """One attack over a group's seeds."""

    results: list[AttackResult]

    @property
    def first(self) -> AttackResult:
        return self.results[0]

    @property
    def verdict(self) -> str:
        """The worst of the seeds' verdicts."""
        return wording.worst_verdict(self.results) or "inconclusive"

    @property
    def tally(self) -> str:
        agreeing = sum(each.verdict == self.verdict for each in self.results)
        return f"in {agreeing} of {len(self.results)} seeds" if agreeing < len(self.results) else ""

    @property
    def bound(self) -> float | None:
        bounds = [each.bound for each in self.results if each.bound is not None]
        return max(bounds) if len(bounds) == len(self.results) else None

    @property
    def chance(self) -> float | None:
        spread = over_seeds(each.chance for each in self.results)
        return spread.mean if spread else None

    @property
    def score(self) -> Spread | None:
        """Never narrower than the runs' own intervals allow, however well the seeds agree."""
        spread = over_seeds(each.score for each in self.results)
        own = [(each.score or 0.0, *each.interval) for each in self.results if each.interval]
        if spread is None or len(own) < len(self.results) or self.first.metric == "epsilon_lower":
            return spread
        low = spread.mean - math.hypot(*(score - low for score, low, _ in own)) / len(own)
        high = spread.mean + math.hypot(*(high - score for score, _, high in own)) / len(own)
        if spread.low is not None and spread.high is not None:
            low, high = min(low, spread.low), max(high, spread.high)
        widest = Spread(spread.mean, low, high)
        return widest.within(0.0, 1.0) if self.first.metric in _SHARES else widest

    @property
    def score_text(self) -> str:
        score = self.score
        return f"{wording.metric_name(self.first.metric)} {score}" if score else "could not run"

    def metric(self, name: str) -> Spread | None:
        return over_seeds(each.metrics.get(name) for each in self.results)


@dataclass(frozen=True)
class Group:
    variant: str
    point: dict[str, Any]
    runs: list[SweptRun]

    @property
    def label(self) -> str:
        return ", ".join(filter(None, [self.variant, describe_point(self.point)])) or "all runs"

    @property
    def finished(self) -> list[Results]:
        return [run.results for run in self.runs if run.results]

    @property
    def accuracy(self) -> Spread | None:
        spread = over_seeds(results.accuracy for results in self.finished)
        return spread and spread.within(0.0, 1.0)

    @property
    def metric(self) -> str:
        """The name of the task's main metric."""
        return next((results.utility.metric for results in self.finished), "accuracy")

    @property
    def utility(self) -> Spread | None:
        if self.metric == "accuracy":
            return self.accuracy
        return over_seeds(results.utility.value for results in self.finished)

    @property
    def accuracy_loss(self) -> Spread | None:
        spread = over_seeds(run.accuracy_loss for run in self.runs if run.results)
        return spread and spread.within(-math.inf, 1.0)

    @property
    def attacks(self) -> dict[str, Pooled]:
        by_id: dict[str, list[AttackResult]] = {}
        for results in self.finished:
            for attack in results.attacks:
                by_id.setdefault(attack.id, []).append(attack)
        return {name: Pooled(results) for name, results in by_id.items()}

    def attacks_at(self, level: str) -> list[Pooled]:
        return [each for each in self.attacks.values() if each.first.level == level]

    def guarantee(self, unit: str, observer: str) -> Guarantee | None:
        """The weakest of the seeds' guarantees, or None if any seed has none."""
        found = [results.privacy.guarantee(unit, observer) for results in self.finished]
        held = [each for each in found if each and each.epsilon is not None]
        return (
            max(held, key=lambda each: each.epsilon or 0)
            if held and len(held) == len(found)
            else None
        )

    def claims(self, unit: str) -> list[wording.Claim]:
        """Those of the seed whose guarantee is weakest."""
        weakest = self.guarantee(unit, "public")
        seed = next((each for each in self.finished if weakest in each.privacy.guarantees), None)
        return wording.claims(seed or self.finished[0], unit)

    def epsilon(self, unit: str, observer: str) -> float | None:
        guarantee = self.guarantee(unit, observer)
        return guarantee.epsilon if guarantee else None

    def proved(self, unit: str) -> str:
        """The ε against the strongest observer that there is one for."""
        for observer in wording.OBSERVERS:
            if guarantee := self.guarantee(unit, observer):
                text = wording.upper_bound(guarantee.epsilon or 0)
                text += ", vacuous" if guarantee.vacuous else ""
                excepted = {
                    "participant": " (none against the server)",
                    "public": " (against the public only)",
                }
                return text + excepted.get(observer, "")
        return "none"


def group_runs(sweep: SweepResults, *, shareable: bool = False) -> list[Group]:
    groups: dict[str, Group] = {}
    aliases: dict[str, str] = {}
    for run in sweep.runs:
        variant, point = run.entry.variant, run.entry.point
        shown = shareable_point(point, aliases) if shareable else point
        groups.setdefault(json.dumps([variant, point]), Group(variant, shown, [])).runs.append(run)
    return list(groups.values())


def units(groups: list[Group]) -> list[str]:
    """The units that a guarantee can be about in this sweep."""
    has_person = any(
        "person" in wording.levels(each) for group in groups for each in group.finished
    )
    return ["record", *(["person"] if has_person else []), "participant"]


def main_metric(groups: list[Group]) -> str:
    """The name of what the sweep's models are scored by."""
    return " or ".join(dict.fromkeys(g.metric for g in groups if g.finished)) or "accuracy"


def problems(sweep: SweepResults) -> list[str]:
    """What keeps a sweep from being complete or from passing, in aggregate."""
    finished = [run for run in sweep.runs if run.results]
    broken = [
        limit.name
        for run in finished
        if run.results
        for limit in run.results.limits
        if not limit.passed
    ]
    counts = {
        "failed or did not finish": len(sweep.failed),
        "lack an accuracy loss, as the run without privacy has no accuracy": sum(
            run.accuracy_loss is None
            for run in finished
            if run.results and run.results.accuracy is not None
        ),
        **{f"failed the limit {name}": broken.count(name) for name in broken},
    }
    return [f"{count} of {len(sweep.runs)} runs {text}." for text, count in counts.items() if count]


def alarms(groups: list[Group]) -> list[str]:
    return [
        f"{alarm} ({group.label})"
        for group in groups
        for pooled in group.attacks.values()
        for alarm in wording.alarms(pooled.results)[:1]
    ]
