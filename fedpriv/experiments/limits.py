"""Hold a run to the scenario's `limits`. None of them passes for want of evidence."""

from collections.abc import Iterable, Sequence
from statistics import NormalDist

from fedpriv.accounting import Guarantee
from fedpriv.errors import InputError, suggestion
from fedpriv.judge.statistics import MARGIN
from fedpriv.results import AttackResult, LimitResult
from fedpriv.scenario.schema import Level, LimitsConfig

_STATISTICAL = ("auc", "gain", "top1", "accepted")
"""The metrics that luck can lift above chance. A recovered record is never luck."""


def validate_limits(
    limits: LimitsConfig, attack_ids: Iterable[str], metric: str = "accuracy"
) -> None:
    """Refuse a limit on an attack that the scenario lacks, or on a metric that its task lacks."""
    if limits.min_accuracy is not None and metric != "accuracy":
        raise InputError(f"limits.min_accuracy: this task is scored by {metric}. Remove the limit.")
    known = list(attack_ids)
    for name in limits.max_score:
        if name not in known:
            remedy = suggestion(name, known) if known else "Add it under `attacks`."
            raise InputError(f"limits.max_score.{name}: no attack has this id. {remedy}")


def check_limits(
    limits: LimitsConfig,
    guarantees: Sequence[Guarantee],
    attacks: Sequence[AttackResult] | None = None,
    accuracy: float | None = None,
) -> list[LimitResult]:
    """One result for each limit. Before training, `attacks` is None and only ε is checked."""
    checked = [
        _epsilon(unit, limit, limits.observer, guarantees, attacks or ())
        for unit, limit in limits.epsilon.items()
    ]
    if attacks is None:
        return checked
    by_id = {attack.id: attack for attack in attacks}
    checked += [_score(name, limit, by_id.get(name)) for name, limit in limits.max_score.items()]
    gated = [attack for attack in attacks if attack.level in limits.no_leak]
    checked += [_no_leak(level, gated) for level in dict.fromkeys(limits.no_leak)]
    if (least := limits.min_accuracy) is not None:
        passed = accuracy is not None and accuracy >= least
        reason = "" if passed else "The final model's test accuracy does not reach the limit."
        checked.append(
            LimitResult(
                name="min_accuracy", limit=least, value=accuracy, passed=passed, reason=reason
            )
        )
    return checked


def _epsilon(
    unit: str,
    limit: float,
    observer: str,
    guarantees: Sequence[Guarantee],
    attacks: Sequence[AttackResult],
) -> LimitResult:
    found = next((g for g in guarantees if (g.unit, g.observer) == (unit, observer)), None)
    epsilon = found.epsilon if found else None
    if found is None:
        failure = f"There is no {unit} guarantee. A person is a unit only with data.person."
    elif epsilon is None:
        failure = f"There is no {unit} guarantee against the {observer}. {found.reason}"
    elif epsilon > limit:
        failure = f"The proved ε against the {observer} is above the limit."
    elif any(a.refuted and a.level == unit and (a.score or 0) > limit for a in attacks):
        failure = "An audit measured an ε above the limit."
    else:
        failure = ""
    return LimitResult(
        name=f"epsilon.{unit}", limit=limit, value=epsilon, passed=not failure, reason=failure
    )


def _score(name: str, limit: float, attack: AttackResult | None) -> LimitResult:
    upper = attack.interval[1] if attack and attack.interval else None
    if attack is None or upper is None:
        failure = "The attack did not run, so there is no evidence."
    elif upper > limit:
        failure = "The upper end of the attack's interval is above the limit."
    elif attack.doubtful:
        failure = "The score is low, but the judge doubts the attack, so it is no evidence."
    else:
        failure = ""
    return LimitResult(
        name=f"max_score.{name}", limit=limit, value=upper, passed=not failure, reason=failure
    )


def _no_leak(level: Level, gated: Sequence[AttackResult]) -> LimitResult:
    here = [attack for attack in gated if attack.level == level]
    lucky = [attack.id for attack in here if _within_luck(attack, len(gated))]
    leaks = [a.id for a in here if a.verdict == "leaks" and a.id not in lucky]
    unsettled = [attack.id for attack in here if attack.verdict == "inconclusive"]
    value: str | None
    if not here:
        value, reason = None, f"No attack tested the {level} level. Add one under `attacks`."
    elif leaks:
        value, reason = "leaks", f"A leak was found by {', '.join(leaks)}."
    elif unsettled:
        value, reason = "inconclusive", f"There is too little evidence from {', '.join(unsettled)}."
    else:
        value = "not_detected"
        excuse = f"{', '.join(lucky)}: above chance, but within luck among {len(gated)} attacks."
        reason = excuse if lucky else ""
    return LimitResult(
        name=f"no_leak.{level}",
        limit="not_detected",
        value=value,
        passed=value == "not_detected",
        reason=reason,
    )


def _within_luck(attack: AttackResult, attacks: int) -> bool:
    """Whether a small leak vanishes once its interval allows for all the attacks (Bonferroni).

    Only the lower end moves. The gate needs every upper end near chance, and asking that of
    more attacks already makes it stricter.
    """
    score, chance = attack.score, attack.chance
    if attack.verdict != "leaks" or attack.doubtful or attack.metric not in _STATISTICAL:
        return False
    if score is None or chance is None or attack.interval is None:
        return False
    low, high = attack.interval
    stretch = NormalDist().inv_cdf(1 - 0.025 / attacks) / NormalDist().inv_cdf(0.975)
    return score - stretch * (score - low) <= chance < low and high <= chance + MARGIN
