"""The runs of a sweep that differ only in their seed, with means and intervals."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from fedpriv.accounting import Guarantee
from fedpriv.report import wording
from fedpriv.report.run import utility as utility_words
from fedpriv.report.sharing import shareable_point
from fedpriv.report.sweep.alone import shares_nothing
from fedpriv.report.sweep.noise_order import noise_family, reconcile
from fedpriv.report.sweep.object_names import object_names, with_names
from fedpriv.report.sweep.pooled import Pooled, Standing
from fedpriv.report.sweep.results import SweepResults, SweptRun, describe_point
from fedpriv.report.sweep.spread import Spread, over_seeds
from fedpriv.report.sweep.utility import SweptUtility
from fedpriv.report.threats import Opponent, graver_opponents
from fedpriv.results import AttackResult, Results
from fedpriv.scenario import Scenario, load_scenario


@dataclass(frozen=True)
class Group:
    variant: str
    point: dict[str, Any]
    runs: list[SweptRun]
    among: int = 1
    """How many of the sweep's settings were attacked."""
    revised: Mapping[str, Standing] = field(default_factory=dict)
    """By attack id: a standing that the same setting with other noise has changed."""
    standalone: Sequence[SweptRun] = ()
    """The runs of a setting in which the same sites train alone, with no defence."""
    undefended_settings: Sequence[Sequence[SweptRun]] = ()
    """For a defended setting: the runs of each undefended one with its model and data."""
    object_names: Mapping[str, str] = field(default_factory=dict)
    """What to show for each object from Python in the sweep's grid."""

    @property
    def label(self) -> str:
        point = with_names(describe_point(self.point), self.object_names)
        return ", ".join(filter(None, [self.variant, point])) or "all runs"

    @property
    def finished(self) -> list[Results]:
        return [run.results for run in self.runs if run.results]

    @cached_property
    def scenario(self) -> Scenario:
        """As its first finished run had it. Only for a setting that has one."""
        return load_scenario(self.finished[0].folder / "scenario.yaml")

    @property
    def is_defended(self) -> bool:
        """A run has no baseline only where its strategy is a defence, or a part of one."""
        return self.scenario.privacy.has_defence or not self.runs[0].entry.baseline

    @property
    def shares_nothing(self) -> bool:
        return bool(self.finished) and all(map(shares_nothing, self.finished))

    @property
    def accuracy(self) -> Spread | None:
        spread = over_seeds(results.accuracy for results in self.finished)
        return spread and spread.within(0.0, 1.0)

    @cached_property
    def usefulness(self) -> SweptUtility:
        return SweptUtility(self.runs, self.standalone, self.undefended_settings)

    @property
    def metric(self) -> str:
        """The name of the main metric."""
        return self.usefulness.metric

    @property
    def utility(self) -> Spread | None:
        return self.usefulness.spread

    @property
    def accuracy_loss(self) -> Spread | None:
        spread = over_seeds(run.accuracy_loss for run in self.runs if run.results)
        return spread and spread.within(-math.inf, 1.0)

    @cached_property
    def attacks(self) -> dict[str, Pooled]:
        by_id: dict[str, list[AttackResult]] = {}
        for results in self.finished:
            for attack in results.attacks:
                by_id.setdefault(attack.id, []).append(attack)
        return {
            name: Pooled(
                results,
                len(by_id),
                self._shared_luck(results[0]),
                self.among,
                self.revised.get(name),
            )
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
        return self.against(unit, Opponent(observer))

    def against(self, unit: str, opponent: Opponent) -> Guarantee | None:
        """The weakest of the seeds' guarantees, or None if any seed has none."""
        found = [opponent.guarantee(results, unit) for results in self.finished]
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

    @property
    def states_threats(self) -> bool:
        """Results that an earlier release stored say nothing of a malicious server."""
        return bool(self.finished) and all(each.privacy.threats for each in self.finished)

    def proved(self, unit: str) -> str:
        """The ε against the strongest observer that there is one for, and what weakens it."""
        for observer in wording.OBSERVERS:
            if guarantee := self.guarantee(unit, observer):
                # Under distributed noise a participant, who knows its own share, may learn more.
                inside = self.guarantee(unit, "participant") or guarantee
                guarantee = max(guarantee, inside, key=lambda each: each.epsilon or 0)
                text = wording.upper_bound(guarantee.epsilon or 0)
                text += ", vacuous" if guarantee.vacuous else ""
                excepted = {
                    "participant": " (none against the server)",
                    "public": " (against the public only)",
                }
                return text + excepted.get(observer, "") + self._weakened(unit, observer, guarantee)
        return "none"

    def _weakened(self, unit: str, observer: str, usual: Guarantee) -> str:
        """By the gravest threat that weakens it, of those with no stronger an observer."""
        first, observers = self.finished[0], list(wording.OBSERVERS)
        for opponent in graver_opponents(first):
            if observers.index(opponent.observer) < observers.index(observer):
                continue
            found = self.against(unit, opponent)
            value = wording.upper_bound(found.epsilon or 0) if found else "none"
            is_larger = found and (found.epsilon or 0) > (usual.epsilon or 0)
            if not found or (is_larger and value != wording.upper_bound(usual.epsilon or 0)):
                return f" ({value} against {opponent.name(len(first.privacy.clients))})"
        return ""


def group_runs(sweep: SweepResults, *, shareable: bool = False) -> list[Group]:
    groups: dict[str, Group] = {}
    aliases: dict[str, str] = {}
    names = object_names(run.entry.point for run in sweep.runs)
    for run in sweep.runs:
        variant, point = run.entry.variant, run.entry.point
        shown = shareable_point(point, aliases) if shareable else point
        group = Group(variant, shown, [], object_names=names)
        groups.setdefault(json.dumps([variant, point]), group).runs.append(run)
    among = sum(bool(group.attacks) for group in groups.values()) or 1
    bare = [group for group in groups.values() if group.finished and not group.is_defended]
    return _reconciled([_compared(replace(group, among=among), bare) for group in groups.values()])


def _compared(group: Group, undefended: list[Group]) -> Group:
    """With the settings among these that train the same model on the same data."""
    if not group.finished:
        return group

    def is_alike(other: Group) -> bool:
        ours, theirs = group.scenario, other.scenario
        return (ours.data, ours.partition, ours.model) == (
            theirs.data,
            theirs.partition,
            theirs.model,
        )

    alike = list(filter(is_alike, undefended))
    joint = [each.runs for each in alike if group.is_defended and not each.shares_nothing]
    return replace(
        group,
        standalone=next((each.runs for each in alike if each.shares_nothing), []),
        undefended_settings=[] if group.shares_nothing else joint,
    )


def _reconciled(groups: list[Group]) -> list[Group]:
    """Judge together the settings that differ in their amount of noise alone."""
    families: dict[tuple[str, str], list[tuple[float, int]]] = {}
    for index, group in enumerate(groups):
        accounts = [each for results in group.finished for each in results.privacy.clients]
        noise = max((each.noise_multiplier or 0 for each in accounts), default=0)
        if noise and group.attacks:
            family = noise_family(group.scenario)
            for name in group.attacks:
                families.setdefault((family, name), []).append((noise, index))
    revised: dict[int, dict[str, Standing]] = {}
    for (_, name), members in families.items():
        order = [index for _, index in sorted(members, reverse=True)]
        standings = reconcile([groups[index].attacks[name] for index in order])
        for index, standing in zip(order, standings, strict=True):
            if standing != groups[index].attacks[name].standing:
                revised.setdefault(index, {})[name] = standing
    return [
        replace(group, revised=revised[index]) if index in revised else group
        for index, group in enumerate(groups)
    ]


def units(groups: list[Group]) -> list[str]:
    """The units that a guarantee can be about in this sweep."""
    has_person = any(
        "person" in wording.levels(each) for group in groups for each in group.finished
    )
    return ["record", *(["person"] if has_person else []), "participant"]


def main_metric(groups: list[Group]) -> str:
    """The name of what the sweep's models are scored by."""
    metrics = dict.fromkeys(each.utility.metric for group in groups for each in group.finished)
    return " or ".join(map(utility_words.name, metrics)) or "accuracy"


def problems(sweep: SweepResults) -> list[str]:
    """What keeps a sweep from being complete or from passing, in aggregate."""
    finished = [run for run in sweep.runs if run.results]
    broken = [
        limit.name
        for run in finished
        if run.results and sweep.requirement == "all_runs"
        for limit in run.results.limits
        if not limit.passed
    ]
    counts = {
        "failed, wholly or in an attack, or did not finish": len(sweep.failed),
        "lack the cost of their defence, as the run without privacy has no score": sum(
            run.utility_cost is None for run in finished if run.entry.baseline
        ),
        "have no baseline without privacy, as their strategy may be part of the defence": sum(
            not run.entry.baseline for run in finished
        ),
        **{f"failed the limit {name}": broken.count(name) for name in broken},
    }
    found = [f"{n} of {len(sweep.runs)} runs {text}." for text, n in counts.items() if n]
    settings = sweep.recommendation.settings
    if useless := sum("no_better_than_baseline" in each.obstacles for each in settings):
        found.append(
            f"In {useless} of {wording.counted(len(settings), 'setting')} the model is no better "
            "than one that knows nothing, so a defence that seems free there may not be."
        )
    if any("other_metric" in each.obstacles for each in settings):
        found.append("The runs have different main metrics. Name one in evaluation.metric.")
    return found


def alarms(groups: list[Group]) -> list[str]:
    return [
        f"{alarm} ({group.label})"
        for group in groups
        for pooled in group.attacks.values()
        for alarm in wording.alarms(
            [
                each
                for each in pooled.results
                if not each.could_be_luck(len(pooled.results) * pooled.attacks * pooled.settings)
            ]
        )[:1]
    ]
