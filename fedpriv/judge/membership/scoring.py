"""Score a ranking of members: AUC, advantage, TPR at low FPR, and the most exposed records."""

import math

import numpy as np

from fedpriv.accounting import Ledger, TradeOff
from fedpriv.data.dataset import Dataset
from fedpriv.judge import statistics
from fedpriv.judge.case import Case
from fedpriv.judge.copies import copies_note, members_curve, unit_of
from fedpriv.judge.finding import Finding, Table
from fedpriv.judge.guesses import NOT_FINITE
from fedpriv.judge.low_fpr import RATES, low_fpr_rates, tpr_at
from fedpriv.judge.membership.candidates import (
    mean_by_person,
    people_of,
)
from fedpriv.results import LowFprRate

_MOST_EXPOSED = 16
_TAIL_CONFIDENCE = 0.99


def membership_finding(
    case: Case,
    ledger: Ledger,
    rows: np.ndarray,
    member: np.ndarray,
    scores: np.ndarray,
    *,
    threshold: float | None = None,
    subject: str = "The attack",
    suffix: str = "",
    groups: np.ndarray | None = None,
    victim: str = "the victim",
) -> Finding:
    """The record-level finding from a score for each row, where higher means member.

    With `data.person`, a person's records count once, at their mean score. `subject` opens the
    summary, and is whatever did the ranking. `groups` are those within which the rows were
    matched, if not their strata.
    """
    scores = np.asarray(scores, dtype=np.float64)
    if not np.isfinite(scores).all() or math.isnan(threshold or 0):
        return Finding.failed("record", "auc", NOT_FINITE, suffix)
    tied = bool(np.ptp(scores) == 0)
    people = people_of(case.dataset, rows)
    classes = mean_by_person(people, case.dataset.strata[rows] if groups is None else groups)
    first = np.unique(people, return_index=True)[1]
    rows, member = rows[first], np.asarray(member, dtype=bool)[first]
    scores = scores[first] if tied else mean_by_person(people, scores)
    inside, outside = scores[member], scores[~member]

    estimate = _matched_auc(scores, member, classes, case.confidence)
    verdict = statistics.verdict_for(estimate, 0.5)
    cut = np.median(scores) if threshold is None else threshold
    metrics = {
        "auc": estimate.score,
        "advantage": float(np.mean(inside > cut) - np.mean(outside > cut)),
        **{f"tpr_at_{100 * rate:g}%_fpr": tpr_at(inside, outside, rate) for rate in RATES},
        "members": float(len(inside)),
        "non_members": float(len(outside)),
    }
    unit, rates = unit_of(case), low_fpr_rates(inside, outside, case.confidence)
    notes: list[str] = []
    doubt = None
    if tied:
        doubt = "Every candidate got the same score, so the attack measured nothing."
    elif estimate.low <= 0.5 + statistics.MARGIN and (
        _tail_stands_out(inside, outside) or _tail_stands_out(-inside, -outside)
    ):
        doubt = (
            f"The AUC is near chance, but the most extreme scores go to members far more often "
            f"than chance allows, so a few {unit}s may be exposed."
        )
    if unit == "person":
        notes.append("Each person counts once, and the bound is that of the person's guarantee.")

    files: dict[str, np.ndarray | Table] = {
        "scores": {"record": rows, "member": member.astype(int), "score": scores}
    }
    if (verdict != "not_detected" or doubt) and not tied:
        files |= _most_exposed(case.dataset, rows[member], inside, outside)
    curve = members_curve(case, ledger, rows[member])
    if curve is not None:
        notes += filter(None, [copies_note(case, rows[member])])
        files["bound"] = bound_table(curve)
    return Finding(
        level="record",
        metric="auc",
        verdict=verdict,
        summary=_summary(subject, victim, unit, estimate, metrics, rates, leaks=verdict == "leaks"),
        score=estimate.score,
        interval=estimate.interval,
        chance=0.5,
        notes=notes,
        metrics=metrics,
        rates=rates,
        bound=None if curve is None else float(curve.max_auc),
        files=files,
        suffix=suffix,
    ).doubted(doubt)


def bound_table(curve: TradeOff) -> Table:
    """The proved ROC curve, at points that suit log axes."""
    fpr = np.geomspace(1e-5, 1, 101)
    return {"fpr": fpr, "tpr": np.asarray(curve.max_tpr(fpr))}


def _matched_auc(
    scores: np.ndarray, member: np.ndarray, classes: np.ndarray, confidence: float
) -> statistics.Estimate:
    """The AUC, with an interval that holds whether records or matched pairs are independent.

    An attack that compares records within a small class ties their scores to each other.
    """
    order = np.argsort(classes, kind="stable")
    inside, outside = scores[order][member[order]], scores[order][~member[order]]
    estimate = statistics.auc(inside, outside, confidence)
    if len(inside) != len(outside) or len(inside) < 2:
        return estimate
    wins = np.searchsorted(np.sort(outside), inside) - np.searchsorted(np.sort(inside), outside)
    paired = statistics.mean(wins / len(inside), confidence)
    width = paired.high - paired.score
    return statistics.Estimate(
        estimate.score,
        max(0.0, min(estimate.low, estimate.score - width)),
        min(1.0, max(estimate.high, estimate.score + width)),
    )


def _tail_stands_out(members: np.ndarray, others: np.ndarray) -> bool:
    """Whether members crowd the top 1% of scores, which an AUC hardly notices."""
    cut = np.quantile(np.concatenate([members, others]), 0.99)
    ours, theirs = int(np.sum(members > cut)), int(np.sum(others > cut))
    if ours == 0:
        return False
    share = statistics.proportion(ours, ours + theirs, _TAIL_CONFIDENCE)
    return share.low > len(members) / (len(members) + len(others))


def _most_exposed(
    dataset: Dataset, rows: np.ndarray, members: np.ndarray, others: np.ndarray
) -> dict[str, np.ndarray | Table]:
    top = np.argsort(-members, kind="stable")[:_MOST_EXPOSED]
    records = dataset.records.take(rows[top])
    names = dataset.class_names
    table: Table = {
        "record": rows[top],
        **({"class": [names[label] for label in records.y]} if names else {}),
        "score": members[top],
        "non_members_as_high": (others >= members[top, None]).sum(axis=1),
        **({"text": [dataset.texts[row] for row in rows[top]]} if dataset.texts else {}),
    }
    images = {"most_exposed_images": records.x} if dataset.is_image else {}
    return {"most_exposed": table, **images}


def _summary(
    subject: str,
    victim: str,
    unit: str,
    estimate: statistics.Estimate,
    metrics: dict[str, float | None],
    rates: list[LowFprRate],
    *,
    leaks: bool,
) -> str:
    text = (
        f"{subject} ranks a {unit} that {victim} trained on above an unseen one "
        f"{estimate.score:.0%} of the time, where guessing gives 50%."
    )
    if not leaks:
        return (
            f"{text} With {metrics['members']:,.0f} members tested, its true rate may be as high "
            f"as {estimate.high:.0%}."
        )
    for rate in (each for each in rates if each.fpr >= 0.01):
        return (
            f"{text} It finds {rate.found:,} of {rate.members:,} members while accusing "
            f"{rate.false_positives:,} of {rate.non_members:,} others."
        )
    return text
