"""Combine the findings about several victims into one that is no more comforting than any."""

from collections.abc import Sequence
from dataclasses import replace

from fedpriv.judge.finding import Finding
from fedpriv.verdicts import highest_reading

_SEVERITY = {"not_detected": 0, "inconclusive": 1, "leaks": 2}


def worst(results: Sequence[tuple[int | None, Finding]]) -> tuple[int | None, Finding]:
    """The worst victim and finding, widened so that it passes a limit only if all of them do."""
    victim, finding = max(results, key=lambda result: _severity(result[1]))
    if len(results) == 1:
        return victim, finding
    findings = [each for _, each in results]
    note = f"The worst of {len(results)} victims. The interval allows for that choice"
    if finding.interval and finding.interval[1] >= (finding.chance or 0):
        others = (
            highest_reading(e.metric, e.interval, e.chance or 0) for e in findings if e.interval
        )
        finding = replace(finding, interval=(finding.interval[0], max(others)))
        note += ", and ends where the highest of theirs does"
    return victim, replace(
        finding,
        doubtful=any(each.doubtful for each in findings),
        worst_of=len(results),
        notes=[f"{note}.", *finding.notes],
    )


def _severity(finding: Finding) -> tuple[bool, bool, int, float]:
    distance = abs((finding.score or 0) - (finding.chance or 0))
    return finding.refuted, finding.exceeds_bound, _SEVERITY[finding.verdict], distance
