"""What each observer can learn under one setting, and what was left untested."""

from fedpriv.accounting import Guarantee
from fedpriv.report import wording
from fedpriv.report.sweep.groups import Group
from fedpriv.report.sweep.pooled import Pooled
from fedpriv.report.sweep.recommendation.decision import Estimate, Exposure, Measurement
from fedpriv.report.sweep.spread import Spread
from fedpriv.report.threats import CURIOUS, MALICIOUS, Opponent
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
    return group.against(unit, Opponent(limits.observer, limits.malicious_server))


def exposures(group: Group, *, shareable: bool) -> list[Exposure]:
    # An audit that agrees with the proof tests the mechanism, and finds nothing about the data.
    attacks = [each for each in group.attacks.values() if not each.is_audit_below_proof]
    rows = [(observer, False) for observer in OBSERVERS]
    if any(each.first.tampers for each in attacks) or _is_weaker_if_malicious(group):
        rows.insert(1, ("server", True))
    found = []
    for observer, tampers in rows:
        opponent = Opponent(observer, tampers)
        for level in LEVELS:
            at_level = [each for each in attacks if each.first.level == level]
            here = [_measurement(each, group, shareable) for each in _counting(opponent, at_level)]
            found.append(
                Exposure(
                    observer=observer,
                    tampers=tampers,
                    level=level,
                    guarantee=_guarantee(group, level, opponent),
                    attacks=sorted(here, key=_severity),
                )
            )
    return found


def _is_weaker_if_malicious(group: Group) -> bool:
    return group.states_threats and any(
        wording.value_text(_guarantee(group, level, MALICIOUS))
        != wording.value_text(_guarantee(group, level, CURIOUS))
        for level in LEVELS
    )


def _counting(opponent: Opponent, attacks: list[Pooled]) -> list[Pooled]:
    """Its own attacks, and the public's leaks. A malicious server can also follow the protocol, so
    the curious one's leaks count for it, and its own result is never better than that one's."""
    has_played = any(each.first.tampers for each in attacks)

    def counts(attack: Pooled) -> bool:
        seen_by, tampers = attack.first.observer, attack.first.tampers
        if opponent.tampers and seen_by == "server":
            return has_played or attack.verdict == "leaks"
        is_own = (seen_by, tampers) == (opponent.observer, opponent.tampers)
        return is_own or (seen_by == "public" and attack.verdict == "leaks")

    return list(filter(counts, attacks))


def _guarantee(group: Group, level: Level, opponent: Opponent) -> Guarantee | None:
    if level == "class":
        return None
    return group.against("person" if level == "record" and has_persons(group) else level, opponent)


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
        singles_out=any(map(wording.singles_out, attack.results)),
        score=estimate(attack.score),
        chance=attack.chance,
        victim=victim,
        tampers=first.tampers,
        colluders=Opponent.of(first).colluders,
    )


def _severity(attack: Measurement) -> tuple[int, int, bool]:
    """Among equals, membership comes first: it is the question that ε is about."""
    verdict = list(wording.VERDICTS).index(attack.verdict)
    return verdict, _SIZES.index(attack.size), attack.name != "membership"
