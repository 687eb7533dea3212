"""What each test found, and how the tests of many turns become one check each."""

from collections.abc import Iterable
from dataclasses import dataclass

from fedpriv.report.audit.results import Check, CheckName, Status

_ORDER: tuple[Status, ...] = ("failed", "not_checked", "passed")
_MOST_CAUSES = 4


@dataclass(frozen=True)
class Outcome:
    name: CheckName
    status: Status
    cause: str
    """What was found, in a sentence."""
    remedy: str = ""
    place: str = ""
    turn: str = ""
    """The node and round in which it was found."""
    size: float = 0.0
    """Of outcomes that are otherwise alike, the largest is shown."""
    topic: str = ""
    """Tells apart the failures of one check that need different remedies."""


def merged(outcomes: Iterable[Outcome]) -> list[Check]:
    """For each name, the worst status. Each distinct failure is kept."""
    by_name: dict[CheckName, list[Outcome]] = {}
    for outcome in outcomes:
        by_name.setdefault(outcome.name, []).append(outcome)
    checks = []
    for found in by_name.values():
        status = min((each.status for each in found), key=_ORDER.index)
        worst: dict[tuple[str, str], Outcome] = {}
        for each in sorted(found, key=lambda each: -each.size):
            if each.status == status:
                worst.setdefault((each.topic, each.remedy), each)
        checks += [
            Check(
                name=each.name,
                status=status,
                cause=each.cause,
                place=", ".join(filter(None, [each.place, each.turn])),
                remedy=each.remedy,
            )
            for each in list(worst.values())[:_MOST_CAUSES]
        ]
    return checks
