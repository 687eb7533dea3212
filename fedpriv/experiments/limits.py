"""Hold a run to the scenario's `limits`. None of them passes for want of evidence."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from fedpriv.accounting import Guarantee, format_epsilon
from fedpriv.errors import InputError, suggestion
from fedpriv.report.run import utility as words
from fedpriv.report.threats import Opponent
from fedpriv.results import AttackResult, LimitResult, PrivacyResult, ThreatGuarantees, Utility
from fedpriv.scenario.schema import Level, LimitsConfig
from fedpriv.tasks.base import Metric
from fedpriv.verdicts import MARGIN, STATISTICAL, highest_reading


def validate_limits(
    limits: LimitsConfig, attack_ids: Iterable[str], metric: str = "accuracy"
) -> None:
    """Refuse a limit on an attack that the scenario lacks, or on a metric that its task lacks."""
    if limits.min_accuracy is not None and metric != "accuracy":
        raise InputError(
            f"limits.min_accuracy: this task is scored by {metric}. Use limits.min_utility instead."
        )
    known = list(attack_ids)
    for name in limits.max_score:
        if name not in known:
            remedy = suggestion(name, known) if known else "Add it under `attacks`."
            raise InputError(f"limits.max_score.{name}: no attack has this id. {remedy}")


def validate_min_utility(limits: LimitsConfig, name: str, metric: Metric) -> None:
    if limits.min_utility is None:
        return
    if metric.lower_is_better and limits.min_utility < metric.lowest:
        raise InputError(
            f"limits.min_utility: no model's {name} is below {metric.lowest:g}, so "
            f"{limits.min_utility:g} cannot be met. Give the highest {name} that you accept."
        )
    if not metric.lower_is_better and limits.min_utility > metric.highest:
        raise InputError(
            f"limits.min_utility: no model's {name} can exceed {metric.highest:g}, so "
            f"{limits.min_utility:g} cannot be met. Write 0.8 for 80%."
        )


def check_limits(
    limits: LimitsConfig,
    guarantees: Sequence[Guarantee],
    attacks: Sequence[AttackResult] | None = None,
    accuracy: float | None = None,
    gaps: Mapping[str, str] | None = None,
    advisory: Collection[str] = (),
    utility: Utility | None = None,
    *,
    threats: Sequence[ThreatGuarantees] = (),
) -> list[LimitResult]:
    """One result for each limit. Before training, `attacks` is None and only ε is checked.

    `gaps` says, by level, why an attack that `no_leak` rests on could not be set up. The
    attacks in `advisory` count there only if they find a leak.
    """
    privacy = PrivacyResult(guarantees=list(guarantees), clients=[], threats=list(threats))
    opponent = Opponent(limits.observer, limits.malicious_server)
    checked = [
        _epsilon(unit, limit, opponent, privacy, attacks or ())
        for unit, limit in limits.epsilon.items()
    ]
    if attacks is None:
        return checked
    by_id = {attack.id: attack for attack in attacks}
    checked += [_score(name, limit, by_id.get(name)) for name, limit in limits.max_score.items()]
    gated = [
        attack
        for attack in attacks
        if attack.level in limits.no_leak
        and (attack.id not in advisory or attack.verdict == "leaks")
    ]
    checked += [
        _no_leak(level, gated, (gaps or {}).get(level), advisory)
        for level in dict.fromkeys(limits.no_leak)
    ]
    if (least := limits.min_accuracy) is not None:
        passed = accuracy is not None and accuracy >= least
        failure = "The final model's test accuracy does not reach the limit."
        reason = _reservation(utility) if passed else failure
        checked.append(
            LimitResult(
                name="min_accuracy", limit=least, value=accuracy, passed=passed, reason=reason
            )
        )
    if limits.min_utility is not None:
        checked.append(_utility(limits.min_utility, utility))
    return checked


def _utility(least: float, utility: Utility | None) -> LimitResult:
    """The value has to meet the limit. The reason says what its interval leaves open."""
    passed = utility is not None and utility.sign * (utility.value - least) >= 0
    if utility is None:
        reason = "The model was not measured, so there is no evidence."
    else:
        reason = f"The model's {words.name(utility.metric)} "
        if not passed:
            reason += "is above the limit." if utility.sign < 0 else "does not reach the limit."
        elif utility.interval is None:
            reason += "meets the limit, on too few test records for an interval."
        elif utility.sign * ((worst := utility.interval[utility.lower_is_better]) - least) < 0:
            way, end = "up" if utility.sign < 0 else "down", words.value_text(utility.metric, worst)
            reason += f"meets the limit, but its 95% interval reaches {way} to {end}."
        else:
            reason += "meets the limit with its whole 95% interval."
    value = utility.value if utility else None
    if passed:
        reason = f"{reason} {_reservation(utility)}".strip()
    return LimitResult(name="min_utility", limit=least, value=value, passed=passed, reason=reason)


def _reservation(utility: Utility | None) -> str:
    """What a limit on utility that is met must not hide."""
    if utility is None:
        return ""
    faults = ["always gives the same answer"] * utility.one_answer
    if utility.beats_baseline is False:
        baseline = words.value_text(utility.metric, utility.baseline)
        faults.append(
            f"is {words.shortfall(utility)} than the baseline "
            f"({words.name(utility.metric)} {baseline})"
        )
    return f"But the model {' and '.join(faults)}." if faults else ""


def _epsilon(
    unit: str,
    limit: float,
    opponent: Opponent,
    privacy: PrivacyResult,
    attacks: Sequence[AttackResult],
) -> LimitResult:
    usual = privacy.guarantee(unit, opponent.observer)
    # Where no model is shared, a server has nothing to tamper with, and no ε is stated for that.
    found = privacy.against(unit, opponent.observer, tampers=opponent.tampers) or usual
    epsilon = found.epsilon if found else None
    who = opponent.name() if opponent.tampers else f"the {opponent.observer}"
    if found is None:
        failure = f"There is no {unit} guarantee. A person is a unit only with data.person."
    elif epsilon is None:
        failure = f"There is no {unit} guarantee against {who}. {found.reason}"
    elif epsilon > limit:
        failure = f"The proved ε against {who} is above the limit."
    elif any(a.refuted and a.level == unit and (a.score or 0) > limit for a in attacks):
        failure = "An audit measured an ε above the limit."
    else:
        failure = ""
    reason = failure or _unmet_threat(unit, limit, opponent.observer, privacy)
    return LimitResult(
        name=f"epsilon.{unit}", limit=limit, value=epsilon, passed=not failure, reason=reason
    )


def _unmet_threat(unit: str, limit: float, observer: str, privacy: PrivacyResult) -> str:
    """What an ε limit that is met must not hide: a graver form of its observer breaks it.

    So may a participant, who knows its own share of distributed noise, as the server does not.
    """
    inside = privacy.guarantee(unit, "participant") if observer == "server" else None
    if inside and inside.epsilon is not None and inside.epsilon > limit:
        return f"But against a participant the ε is {format_epsilon(inside.epsilon)}."
    graver = sorted(privacy.threats, key=lambda each: (not each.tampers, each.colluders))
    for threat in (each for each in graver if each.observer == observer):
        for found in (each for each in threat.guarantees if each.unit == unit):
            if found.epsilon is None or found.epsilon > limit:
                value = "none" if found.epsilon is None else format_epsilon(found.epsilon)
                who = Opponent(observer, threat.tampers, threat.colluders).name()
                remedy = " limits.malicious_server would fail on that." * (
                    threat.tampers and not threat.colluders
                )
                return f"But against {who} the ε is {value}.{remedy}"
    return ""


def _score(name: str, limit: float, attack: AttackResult | None) -> LimitResult:
    upper = None
    if attack and attack.interval:
        upper = highest_reading(attack.metric, attack.interval, attack.chance or 0)
    if attack is None or upper is None or attack.interval is None:
        failure = "The attack did not run, so there is no evidence."
    elif attack.interval[1] > limit:
        failure = "The upper end of the attack's interval is above the limit."
    elif (alone := attack.metrics.get("worst_victim_high") or 0) > limit:
        upper, failure = alone, "One of the pooled victims leaks, with an interval above the limit."
    elif upper > limit:
        failure = "Read backwards, the lower end of the attack's interval is above the limit."
    elif attack.doubtful:
        failure = "The score is low, but the judge doubts the attack, so it is no evidence."
    elif not _control_allows(attack, limit):
        failure = "Without the defences the attack is inconclusive, so they get no credit."
    else:
        failure = ""
    reason = failure
    if not failure and attack and (copies := attack.metrics.get("records_recovered")):
        reason = (
            f"The limit is on a share, and lets {copies:,.0f} exact copies pass. no_leak would not."
        )
    return LimitResult(
        name=f"max_score.{name}", limit=limit, value=upper, passed=not failure, reason=reason
    )


def _control_allows(attack: AttackResult, limit: float) -> bool:
    """An inconclusive control does no harm if it meets the limit itself, or the proof does."""
    if attack.undefended_verdict != "inconclusive":
        return True
    control = attack.undefended_interval
    is_proved = attack.bound is not None and attack.bound <= limit
    return is_proved or bool(
        control and highest_reading(attack.metric, control, attack.chance or 0) <= limit
    )


def _no_leak(
    level: Level, gated: Sequence[AttackResult], gap: str | None, advisory: Collection[str]
) -> LimitResult:
    here = [attack for attack in gated if attack.level == level]
    lucky = [attack.id for attack in here if _is_excused(attack, len(gated))]
    leaks = [a.id for a in here if a.verdict == "leaks" and a.id not in lucky]
    unsettled = [attack.id for attack in here if attack.verdict == "inconclusive"]
    value: str | None
    if not here:
        value, reason = None, f"No attack tested the {level} level. Add one under attacks."
    elif leaks:
        value, reason = "leaks", f"A leak was found by {', '.join(leaks)}."
    elif unsettled:
        value, reason = "inconclusive", f"There is too little evidence from {', '.join(unsettled)}."
        if any(a.tampers and a.score is not None and a.bound is None for a in here):
            reason += " Against a malicious server, only noise that all clients add can meet it."
    elif gap:
        value, reason = "inconclusive", gap
    else:
        value, reason = "not_detected", ""
        if not any(attack.observer == "server" for attack in here):
            reason = "No attack had the server's view, so this says nothing about the server."
        elif not any(attack.tampers for attack in here):
            reason = "It rests on no attack by a malicious server, so it says nothing about one."
        victims = {a.victim if a.worst_of == 1 else None for a in here}
        if None not in victims:
            named = ", ".join(map(str, sorted(each or 0 for each in victims)))
            reason += f" Only client {named} was tested in full. Set victim: all to test each."
        if lucky:
            reason += (
                f" {', '.join(lucky)}: above chance, but within luck among {len(gated)} attacks."
            )
    return LimitResult(
        name=f"no_leak.{level}",
        limit="not_detected",
        value=value,
        passed=value == "not_detected",
        reason=reason.strip(),
        attacks=[attack.id for attack in here if attack.id not in advisory],
        gap=gap or "",
    )


def _is_excused(attack: AttackResult, attacks: int) -> bool:
    """Whether a leak could be luck among so many attacks, and is too small to matter if it is not.

    The far end of its interval is not widened: the gate needs that end of every attack near
    chance, which more attacks already make harder.
    """
    if attack.doubtful or attack.interval is None or attack.metric not in STATISTICAL:
        return False
    if not attack.could_be_luck(attacks):
        return False
    chance = attack.chance or 0
    return highest_reading(attack.metric, attack.interval, chance) <= chance + MARGIN
