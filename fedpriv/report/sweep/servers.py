"""The curious and the malicious server side by side, for each setting of a sweep."""

from dataclasses import dataclass

from fedpriv.report import wording
from fedpriv.report.run.servers import BROKEN, UNPROVED, Notice
from fedpriv.report.sweep.groups import Group, units
from fedpriv.report.sweep.pooled import Pooled
from fedpriv.report.threats import CURIOUS, MALICIOUS, Opponent

_MOST_NAMED = 3


@dataclass(frozen=True)
class Side:
    proved: dict[str, str]
    """By unit, for those that have a guarantee."""
    worst: list[Pooled]
    """Its worst attack at each level."""


@dataclass(frozen=True)
class Row:
    setting: str
    curious: Side
    malicious: Side
    noticed: dict[str, list[str]]
    """By attack of the malicious server: the signs in the first seed that had the most."""


def compared(groups: list[Group]) -> list[Row]:
    """Empty unless a malicious server attacked."""
    if not any(_played(group) for group in groups):
        return []
    kinds = units(groups)
    return [
        Row(
            group.label,
            _side(group, CURIOUS, kinds),
            _side(group, MALICIOUS, kinds),
            {
                each.first.id: max((result.noticed for result in each.results), key=len)
                for each in _played(group)
                if each.score
            },
        )
        for group in groups
        if group.finished
    ]


def _side(group: Group, opponent: Opponent, kinds: list[str]) -> Side:
    held = {unit: group.against(unit, opponent) for unit in kinds}
    proved = {unit: wording.proved_text(each) for unit, each in held.items() if each}
    worst = []
    for level in wording.LEVELS:
        own = [
            each
            for each in group.attacks_at(level)
            if (each.first.observer, each.first.tampers) == ("server", opponent.tampers)
        ]
        worst += sorted(own, key=lambda each: each.label.severity)[:1]
    return Side(proved, worst)


def _played(group: Group) -> list[Pooled]:
    return [each for each in group.attacks.values() if each.first.tampers]


def breaks_secure_aggregation(group: Group) -> bool:
    """Whether a malicious server found a leak through this setting's secure aggregation."""
    leaks = any(each.label.kind == "leaks" for each in _played(group))
    return leaks and group.scenario.privacy.secure_aggregation


def trusts_the_server(group: Group) -> bool:
    """Whether it has secure aggregation, and no useful proof against a malicious server."""
    if not group.finished or group.shares_nothing or not group.scenario.privacy.secure_aggregation:
        return False
    proofs = (group.against(unit, MALICIOUS) for unit in ("record", "person"))
    return not any(each and not each.vacuous for each in proofs)


def secure_aggregation_notice(groups: list[Group]) -> Notice | None:
    if broken := list(filter(breaks_secure_aggregation, groups)):
        return Notice(BROKEN, f"Such a server got through it in {_named(broken)}.", True)
    if unproved := list(filter(trusts_the_server, groups)):
        text = "One that picks the weights can take the sum apart, and nothing useful is proved "
        return Notice(UNPROVED, f"{text}against it in {_named(unproved)}.", False)
    return None


def _named(groups: list[Group]) -> str:
    names = [f"“{each.label}”" for each in groups[:_MOST_NAMED]]
    if more := len(groups) - len(names):
        names.append(wording.counted(more, "other setting"))
    return wording.listed(names, "and")
