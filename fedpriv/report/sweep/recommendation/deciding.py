"""The rule: among the settings that qualify, the most private of those tied with the best."""

import math
from collections.abc import Sequence
from typing import get_args

from fedpriv.report import wording
from fedpriv.report.sweep.groups import Group, alarms, group_runs
from fedpriv.report.sweep.limits import limits_over_seeds
from fedpriv.report.sweep.recommendation import caveats
from fedpriv.report.sweep.recommendation.decision import (
    Assessment,
    Comparison,
    Obstacle,
    Outcome,
    Recommendation,
)
from fedpriv.report.sweep.recommendation.exposure import (
    OBSERVERS,
    estimate,
    exposures,
    has_persons,
    headline_guarantee,
)
from fedpriv.report.sweep.results import SweepResults
from fedpriv.report.sweep.utility import Subset, commonest_metric
from fedpriv.report.sweep.within_sites import use_within_sites
from fedpriv.report.threats import MALICIOUS, Opponent
from fedpriv.results import LimitResult
from fedpriv.scenario.schema import LimitsConfig

_UNITS = ("person", "record", "participant")
_GRAVEST_FIRST: tuple[Obstacle, ...] = get_args(Obstacle)


def recommend(sweep: SweepResults, *, shareable: bool = False) -> Recommendation:
    """Decide from the saved results. With `shareable`, nothing in it is a name from the data."""
    groups = group_runs(sweep, shareable=shareable)
    metric = commonest_metric(results for group in groups for results in group.finished)
    settings = [_assess(group, metric) for group in groups]
    qualified = [index for index, each in enumerate(settings) if not each.obstacles]
    outcome: Outcome
    if qualified:
        best = max(qualified, key=lambda index: _value(settings[index]))
        for index in qualified:
            settings[index] = _against_best(settings[index], groups[index], groups[best])
        outcome, chosen = "recommended", _most_private_tied(groups, settings)
    elif sweep.scenario.limits != LimitsConfig() or any(each.limits for each in settings):
        outcome, chosen = "none_qualifies", _closest(groups, settings)
    else:
        outcome, chosen = "no_limits", _closest(groups, settings)
    order = sorted(
        range(len(settings)),
        key=lambda at: (at != chosen, bool(settings[at].obstacles), -_value(settings[at])),
    )
    found = Recommendation(
        outcome=outcome,
        metric=metric,
        lower_is_better=any(each.lower_is_better for each in settings if each.utility),
        settings=[settings[at] for at in order],
    )
    if chosen is None:
        return found
    found = _describing(found, groups[chosen], shareable)
    return found.model_copy(
        update={
            "cautions": caveats.cautions(found, groups[chosen], sweep),
            "untested": caveats.untested(found, groups[chosen], sweep.subject),
        }
    )


def _assess(group: Group, metric: str) -> Assessment:
    limits = limits_over_seeds(group)
    return Assessment(
        label=group.label,
        variant=group.variant,
        point=group.point,
        seeds=len(group.finished),
        utility=estimate(group.utility) if group.metric == metric else None,
        lower_is_better=group.usefulness.sign < 0,
        baseline=group.usefulness.baseline,
        guarantee=headline_guarantee(group),
        limits=limits,
        obstacles=_obstacles(group, metric, limits),
    )


def _obstacles(group: Group, metric: str, limits: Sequence[LimitResult]) -> list[Obstacle]:
    if not group.finished:
        return ["failed_runs"]
    is_comparable = group.metric == metric and not group.usefulness.is_mixed
    is_refuted = any(attack.refuted for each in group.finished for attack in each.attacks)
    holds: dict[Obstacle, bool] = {
        "failed_runs": any(not run.results or run.results.attack_errors for run in group.runs),
        "contradicts_proof": is_refuted or bool(alarms([group])),
        "shares_nothing": group.shares_nothing,
        "other_metric": not is_comparable,
        "no_better_than_baseline": group.usefulness.beats_baseline is False,
        "no_better_within_sites": use_within_sites(group.usefulness) == "ruled_out",
        "no_better_than_pretrained": group.usefulness.training_is_futile,
        "baseline_unknown": is_comparable and group.usefulness.beats_baseline is None,
        "breaks_limits": not all(limit.passed for limit in limits),
        "no_limits": not limits,
    }
    return [obstacle for obstacle in _GRAVEST_FIRST if holds[obstacle]]


def _value(setting: Assessment) -> float:
    """Higher is better."""
    if setting.utility is None:
        return -math.inf
    return -setting.utility.value if setting.lower_is_better else setting.utility.value


def _against_best(setting: Assessment, group: Group, best: Group) -> Assessment:
    behind = None if group is best else best.usefulness.lead_over(group.usefulness)
    is_tied = group is best or (behind is not None and behind.is_tied)
    return setting.model_copy(update={"behind_best": behind, "tied": is_tied})


def _most_private_tied(groups: Sequence[Group], settings: Sequence[Assessment]) -> int | None:
    tied = [index for index, each in enumerate(settings) if each.tied]
    units = _units(settings)
    return min(tied, key=lambda at: (exposure_rank(groups[at], units), -_value(settings[at])))


def _closest(groups: Sequence[Group], settings: Sequence[Assessment]) -> int | None:
    """The one with the mildest obstacles and the fewest broken limits, then the most private."""
    units = _units(settings)
    any_has_limits = any(each.limits for each in settings)

    def distance(index: int) -> tuple[object, ...]:
        setting = settings[index]
        broken = [limit for limit in setting.limits if not limit.passed]
        grave = [each in setting.obstacles for each in _GRAVEST_FIRST[:-2]]
        is_exempt = any_has_limits and not setting.limits
        # Where only the model falls short, the closest is the best model.
        lacks_utility = bool(broken) and all(each.name.startswith("min_") for each in broken)
        shortfall = -_value(setting) if lacks_utility else math.inf
        privacy = exposure_rank(groups[index], units)
        return is_exempt, grave, len(broken), shortfall, privacy, -_value(setting)

    finished = [index for index, group in enumerate(groups) if group.finished]
    return min(finished, key=distance, default=None)


def _units(settings: Sequence[Assessment]) -> list[str]:
    """Those that an ε limit names come first."""
    limited = {limit.name for each in settings for limit in each.limits}
    return sorted(_UNITS, key=lambda unit: f"epsilon.{unit}" not in limited)


def exposure_rank(group: Group, units: Sequence[str]) -> tuple[float, ...]:
    """Less is more private: by proved ε and δ, then by leaks found, then by the defences."""
    proved: list[float] = []
    for unit in units:
        for opponent in (*map(Opponent, OBSERVERS), MALICIOUS):
            found = group.against(unit, opponent)
            if found is None or found.vacuous:
                proved += [math.inf, math.inf]
            else:
                # Two calibrations to one target differ in their third digit.
                proved += [float(f"{found.epsilon:.2g}"), found.delta or 0]
    leaks = sum(each.label.kind == "leaks" for each in group.attacks.values())
    return *proved, leaks, not group.scenario.privacy.secure_aggregation, not group.is_defended


def _describing(found: Recommendation, group: Group, shareable: bool) -> Recommendation:
    usefulness = group.usefulness
    sites = [_comparison(each, found.lower_is_better) for each in usefulness.sites]
    if shareable:
        sites = [
            each.model_copy(update={"name": f"site {at + 1}"}) for at, each in enumerate(sites)
        ]
    return found.model_copy(
        update={
            "setting": group.label if found.outcome == "recommended" else None,
            "described": group.label,
            "defences": _defences(group),
            "epsilon_against": group.scenario.limits.observer,
            "against_malicious_server": group.scenario.limits.malicious_server,
            "has_persons": has_persons(group),
            "undefended": estimate(usefulness.undefended),
            "cost": usefulness.cost,
            "gain": usefulness.gain,
            "sites": sites,
            "groups": []
            if shareable
            else [_comparison(each, found.lower_is_better) for each in usefulness.groups],
            "exposures": exposures(group, shareable=shareable),
        }
    )


def _defences(group: Group) -> list[str]:
    """Without the user's own defence, a run lacks a baseline only if its strategy is a defence."""
    privacy = group.scenario.privacy
    is_in_strategy = not privacy.own_defence and not group.runs[0].entry.baseline
    return wording.defences(privacy) + ["a custom strategy's defence"] * is_in_strategy


def _comparison(subset: Subset, lower_is_better: bool) -> Comparison:
    is_numbered = subset.column is None and subset.name.isdecimal()
    return Comparison(
        name=f"client {subset.name}" if is_numbered else subset.name,
        column=subset.column,
        records=subset.records,
        utility=estimate(subset.spread),
        lower_is_better=lower_is_better,
        baseline=subset.baseline,
        alone=estimate(subset.alone),
        gain=subset.gain,
        alone_on_all=subset.alone_on_all,
    )
