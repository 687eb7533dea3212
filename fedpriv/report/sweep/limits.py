"""Hold a setting to its limits over all its seeds, so that no single seed's luck decides.

A proved ε is no matter of luck, so the worst seed's counts. As in one run, no limit passes for
want of evidence.
"""

import statistics

from fedpriv.report.sweep.groups import Group
from fedpriv.report.sweep.pooled import Pooled
from fedpriv.results import LimitResult


def limits_over_seeds(group: Group) -> list[LimitResult]:
    """One result for each limit that the setting's runs were held to."""
    by_name: dict[str, list[LimitResult]] = {}
    for results in group.finished:
        for limit in results.limits:
            by_name.setdefault(limit.name, []).append(limit)
    return [_over_seeds(seeds, group) for seeds in by_name.values()]


def _over_seeds(seeds: list[LimitResult], group: Group) -> LimitResult:
    kind, _, subject = seeds[0].name.partition(".")
    if kind == "max_score":
        return _score(seeds[0], group.attacks.get(subject), len(group.finished))
    if kind == "no_leak" and all(each.attacks is not None for each in seeds):
        return _no_leak(seeds, group.attacks_at(subject), len(group.finished))
    if kind in ("min_utility", "min_accuracy"):
        return _mean(seeds, group.usefulness.sign)
    return max(seeds, key=lambda e: (not e.passed, e.value if isinstance(e.value, float) else 0))


def _judged(limit: LimitResult, value: float | str | None, failure: str) -> LimitResult:
    return limit.model_copy(update={"value": value, "passed": not failure, "reason": failure})


def _mean(seeds: list[LimitResult], sign: int) -> LimitResult:
    values = [each.value for each in seeds if isinstance(each.value, float)]
    if len(values) < len(seeds):
        return _judged(seeds[0], None, "A seed has no value.")
    mean = statistics.mean(values)
    failure = f"The mean over the seeds is {'below' if sign > 0 else 'above'} the limit."
    return _judged(seeds[0], mean, failure * (sign * (mean - float(seeds[0].limit)) < 0))


def _score(limit: LimitResult, attack: Pooled | None, seeds: int) -> LimitResult:
    if attack is None or len(attack.results) < seeds or attack.standing.highest is None:
        return _judged(limit, None, "The attack did not run with every seed.")
    most, highest = float(limit.limit), attack.standing.highest
    if highest > most:
        failure = "Over the seeds, the attacker's score may be above the limit."
    elif attack.is_doubtful:
        failure = "The score is low, but the judge doubts the attack, so it is no evidence."
    elif not attack.control_allows(most):
        failure = "Without the defences the attack is inconclusive, so they get no credit."
    else:
        failure = ""
    return _judged(limit, highest, failure)


def _no_leak(seeds: list[LimitResult], attacks: list[Pooled], finished: int) -> LimitResult:
    """An attack that is a long shot counts only if it finds a leak."""
    needed = {name for each in seeds for name in each.attacks or ()}
    leaks = [each.first.id for each in attacks if each.verdict == "leaks"]
    settled = {
        each.first.id
        for each in attacks
        if each.verdict == "not_detected" and len(each.results) == finished
    }
    if leaks:
        return _judged(seeds[0], "leaks", f"A leak was found by {', '.join(leaks)}.")
    if not needed:
        return _judged(seeds[0], None, "No attack tested this level.")
    if unsettled := ", ".join(sorted(needed - settled)):
        return _judged(seeds[0], "inconclusive", f"There is too little evidence from {unsettled}.")
    if gap := next((each.gap for each in seeds if each.gap), ""):
        return _judged(seeds[0], "inconclusive", gap)
    return _judged(seeds[0], "not_detected", "")
