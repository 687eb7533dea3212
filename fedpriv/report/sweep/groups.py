"""The runs of a sweep that differ only in their seed, with means and intervals."""

import json
import math
from dataclasses import dataclass
from typing import Any

from fedpriv.accounting import Guarantee
from fedpriv.report import wording
from fedpriv.report.sharing import shareable_point
from fedpriv.report.sweep.pooled import Pooled
from fedpriv.report.sweep.results import SweepResults, SweptRun, describe_point
from fedpriv.report.sweep.spread import Spread, over_seeds
from fedpriv.results import AttackResult, Results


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
        return {
            name: Pooled(results, len(by_id), self._shared_luck(results[0]))
            for name, results in by_id.items()
        }

    def _shared_luck(self, attack: AttackResult) -> float:
        """A table has the same test rows under every seed, and they serve as non-members.

        At worst they are all of the non-members, which makes their half of the variance common to
        all seeds, together with what the training rows add.
        """
        data = self.finished[0].data
        if not data.columns or attack.level != "record":
            return 0.0
        return min(1.0, (1 + data.test_records / (data.records - data.test_records)) / 2)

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
    classifiers = [run for run in finished if run.results and run.results.accuracy is not None]
    counts = {
        "failed, wholly or in an attack, or did not finish": len(sweep.failed),
        "lack an accuracy loss, as the run without privacy has no accuracy": sum(
            run.accuracy_loss is None for run in classifiers if run.entry.baseline
        ),
        "have no baseline, as their strategy may not work without their transform": sum(
            not run.entry.baseline for run in classifiers
        ),
        **{f"failed the limit {name}": broken.count(name) for name in broken},
    }
    return [f"{count} of {len(sweep.runs)} runs {text}." for text, count in counts.items() if count]


def alarms(groups: list[Group]) -> list[str]:
    return [
        f"{alarm} ({group.label})"
        for group in groups
        for pooled in group.attacks.values()
        for alarm in wording.alarms(
            [
                each
                for each in pooled.results
                if not each.could_be_luck(len(pooled.results) * pooled.attacks)
            ]
        )[:1]
    ]
