"""What each observer can learn under one setting, and what was left untested."""

from fedpriv.accounting import Guarantee
from fedpriv.report import wording
from fedpriv.report.sweep.groups import Group
from fedpriv.report.sweep.pooled import Pooled
from fedpriv.report.sweep.recommendation.decision import Estimate, Exposure, Measurement
from fedpriv.report.sweep.spread import Spread
from fedpriv.scenario.schema import Level, Observer

OBSERVERS: tuple[Observer, ...] = ("server", "participant", "public")
LEVELS: tuple[Level, ...] = ("record", "participant", "class")
_SIZES = ("large", "moderate", "slight", None)


def estimate(spread: Spread | None) -> Estimate | None:
    return Estimate(value=spread.mean, interval=spread.interval) if spread else None


def has_persons(group: Group) -> bool:
    return any("person" in wording.levels(results) for results in group.finished)


def headline_guarantee(group: Group) -> Guarantee | None:
    """For the first ε limit's unit, or else a person or record, against `limits.observer`."""
    if not group.finished:
        return None
    limits = group.scenario.limits
    unit = next(iter(limits.epsilon), "person" if has_persons(group) else "record")
    return group.guarantee(unit, limits.observer)


def exposures(group: Group, *, shareable: bool) -> list[Exposure]:
    # An audit that agrees with the proof tests the mechanism, and finds nothing about the data.
    attacks = [each for each in group.attacks.values() if each.label.kind != "agrees"]
    found = []
    for observer in OBSERVERS:
        for level in LEVELS:
            here = [
                _measurement(each, group, shareable)
                for each in attacks
                if each.first.level == level and _counts_for(observer, each)
            ]
            guarantee = _guarantee(group, level, observer)
            worst_first = sorted(here, key=_severity)
            found.append(
                Exposure(observer=observer, level=level, guarantee=guarantee, attacks=worst_first)
            )
    return found


def _counts_for(observer: Observer, attack: Pooled) -> bool:
    seen_by = attack.first.observer
    return seen_by == observer or (seen_by == "public" and attack.verdict == "leaks")


def _guarantee(group: Group, level: Level, observer: Observer) -> Guarantee | None:
    if level == "class":
        return None
    return group.guarantee(
        "person" if level == "record" and has_persons(group) else level, observer
    )


def _measurement(attack: Pooled, group: Group, shareable: bool) -> Measurement:
    first, victims = attack.first, {each.victim for each in attack.results}
    victim = None
    is_on_all = any(each.worst_of > 1 for each in attack.results)
    if len(victims) == 1 and first.victim is not None and not is_on_all:
        victim = wording.client_name(first.victim, None if shareable else group.finished[0].data)
    return Measurement(
        id=first.id,
        name=first.name,
        observer=first.observer,
        verdict=attack.verdict,
        size=attack.size,
        metric=first.metric,
        score=estimate(attack.score),
        chance=attack.chance,
        victim=victim,
    )


def _severity(attack: Measurement) -> tuple[int, int, bool]:
    """Among equals, membership comes first: it is the question that ε is about."""
    verdict = list(wording.VERDICTS).index(attack.verdict)
    return verdict, _SIZES.index(attack.size), attack.name != "membership"
