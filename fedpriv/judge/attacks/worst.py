"""Combine the findings about several victims into one that is no more comforting than any."""

from dataclasses import replace

from fedpriv.judge.finding import Finding

_SEVERITY = {"not_detected": 0, "inconclusive": 1, "leaks": 2}


def worse(*results: tuple[int | None, Finding]) -> tuple[int | None, Finding]:
    """The graver finding, widened so that a limit that it passes is one that both would pass."""
    victim, worst = max(results, key=lambda result: _severity(result[1]))
    findings = [finding for _, finding in results]
    if worst.interval:
        high = max(each.interval[1] for each in findings if each.interval)
        worst = replace(worst, interval=(worst.interval[0], high))
    return victim, replace(worst, doubtful=any(each.doubtful for each in findings))


def _severity(finding: Finding) -> tuple[bool, bool, int, float]:
    excess = (finding.score or 0) - (finding.chance or 0)
    return finding.refuted, finding.exceeds_bound, _SEVERITY[finding.verdict], excess
