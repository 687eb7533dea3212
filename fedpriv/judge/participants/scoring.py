"""What the games about whole participants share: bounds, scores and caveats."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from fedpriv.accounting import Ledger
from fedpriv.judge import statistics
from fedpriv.judge.case import Case
from fedpriv.judge.finding import Finding
from fedpriv.judge.statistics import Estimate
from fedpriv.threat import Watch, updates_caveat
from fedpriv.threat.texts import is_language_model

_RATES = np.append(0.0, np.geomspace(1e-9, 1, 2000))

_MOST_UNSEEN = 0.25
ALL_TIED = "All got the same score, so the attack measured nothing."


def swap_curve(case: Case, ledger: Ledger, replacements: int) -> Callable[[Any], Any] | None:
    """The most that an event's probability can become when so many clients' data are replaced.

    Under add-or-remove adjacency, a replacement is one removal and one addition.
    """
    observer = case.setting.observer
    curve = ledger.curve("participant", observer)
    if curve is None:
        return None
    replaces = ledger.guarantee("participant", observer).adjacency == "replace"

    def most(probability: Any) -> Any:
        for _ in range(replacements * (1 if replaces else 2)):
            probability = curve.max_tpr(probability)
        return probability

    return most


def auc_bound(case: Case, ledger: Ledger, replacements: int) -> float | None:
    """The highest expected AUC, if so many replacements make a positive and a negative swap roles.

    Ranking the pair rightly is guessing which of two worlds holds: at best (1 + advantage) / 2.
    """
    most = swap_curve(case, ledger, replacements)
    if most is None:
        return None
    # Pairing each segment's upper end with its lower one overestimates the advantage, safely.
    advantage = np.max(most(_RATES[1:]) - _RATES[:-1])
    return min(1.0, float(1 + advantage) / 2)


def ranking_finding(
    case: Case, scores: np.ndarray, positive: np.ndarray, claim: str, bound: float | None
) -> Finding:
    """The finding from a score for each independent unit. `claim`: what is ranked above what."""
    estimate = statistics.auc(scores[positive], scores[~positive], case.confidence)
    verdict = statistics.verdict_for(estimate, 0.5)
    summary = (
        f"The attack ranks {claim} {estimate.score:.0%} of the time, where guessing gives 50%."
    )
    if verdict != "leaks":
        summary += (
            f" With {len(scores):,} tested, its true rate may be as high as {estimate.high:.0%}."
        )
    return Finding(
        level="participant",
        metric="auc",
        verdict=verdict,
        summary=summary,
        score=estimate.score,
        interval=estimate.interval,
        chance=0.5,
        metrics={"auc": estimate.score},
        bound=bound,
    ).doubted(ALL_TIED if np.ptp(scores) == 0 else None)


def with_class_mix(finding: Finding, control: Estimate | None, case: Case) -> Finding:
    """Say how much of a leak the attack also finds from other people's records of like labels."""
    mix = "mix of text lengths" if is_language_model(case.network) else "mix of classes"
    score = None if control is None else control.score
    finding = replace(
        finding, metrics={**finding.metrics, f"{finding.metric}_class_mix_only": score}
    )
    if control is None:
        text = f"The control failed, so the owners' {mix} may be all that it recognises."
    elif control.low > (finding.chance or 0):
        text = f"The owners' {mix} alone gives {control.score:.0%}."
    else:
        note = (
            f"The {mix} does not explain this: with other people's records in the same mix, "
            f"the attack scores {control.score:.0%}."
        )
        return replace(finding, notes=[*finding.notes, note])
    return replace(finding, summary=f"{finding.summary} {text}")


def unseen_caveat(case: Case, watch: Watch) -> str | None:
    """Clients that never upload score chance, and so dilute the score of those that do.

    They cannot be left out: a bound that takes credit for sampling counts them.
    """
    strategy, rounds = case.setting.strategy, set(range(1, case.setting.rounds + 1))
    watched = len(rounds if watch.rounds is None else rounds & watch.rounds)
    unseen = (1 - strategy.fraction * (1 - strategy.dropout)) ** watched
    if not watched or unseen <= _MOST_UNSEEN:
        return None
    return (
        f"About {unseen:.0%} of the clients never upload in the rounds watched, so a leak about "
        "the others could hide in this score. Use more rounds or a larger strategy.fraction."
    )


def with_caveats(finding: Finding, case: Case) -> Finding:
    """Keep an attack that may have misread what it saw from passing as `not_detected`."""
    caveat = updates_caveat(case.setting)
    if not case.setting.traits.shares_model:
        caveat = "With no shared model, the attack sees one client's, but is asked about all."
    return finding.doubted(caveat)
