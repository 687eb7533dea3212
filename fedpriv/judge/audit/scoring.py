"""From an audit's guesses to a lower bound on ε, and what that says of the claims."""

from dataclasses import replace

import numpy as np

from fedpriv.accounting import Guarantee, format_epsilon
from fedpriv.judge import statistics
from fedpriv.judge.audit import bounds
from fedpriv.judge.finding import Finding
from fedpriv.judge.guesses import NOT_FINITE
from fedpriv.results import Verdict
from fedpriv.scenario.schema import Level

METRIC = "epsilon_lower"
_ASSUMPTIONS = (
    "epsilon_lower assumes nothing about the mechanism. epsilon_lower_gaussian holds only if its "
    "trade-off curve is Gaussian. epsilon_estimate also assumes Gaussian scores, and is no bound."
)


def audit_finding(
    scores: np.ndarray,
    heads: np.ndarray,
    guarantee: Guarantee,
    *,
    delta: float,
    claimed: float | None = None,
    confidence: float = 0.95,
) -> Finding:
    """Only `epsilon_lower`, which assumes nothing, may refute a claim."""
    unit: Level = "participant" if guarantee.unit == "participant" else "record"
    if not np.isfinite(scores).all():
        return Finding.failed(unit, METRIC, NOT_FINITE)
    tallies = bounds.tallies(scores, heads)
    lowers = bounds.corrected(bounds.epsilon_lower, tallies, delta, confidence)
    lower, best = max(lowers), tallies[int(np.argmax(lowers))]
    flawless = [replace(tally, correct=tally.guesses) for tally in tallies]
    reach = max(bounds.corrected(bounds.epsilon_lower, flawless, delta, confidence))
    proved = guarantee.epsilon
    curve_bound = estimate = None
    notes = [
        f"With {len(heads):,} canaries, even faultless guesses could show no more than "
        f"ε = {reach:.2f}. A low bound is no evidence that ε is small."
    ]
    if proved and guarantee.delta:  # Every guarantee with a δ comes from Gaussian noise.
        by_curve = bounds.epsilon_lower_gaussian
        curve_bound = max(bounds.corrected(by_curve, tallies, delta, confidence))
        estimate = bounds.epsilon_estimate(scores, heads, delta)
        notes.append(_ASSUMPTIONS)
    claims = {"proved": proved, "claimed": claimed}
    refuted = {name: value for name, value in claims.items() if value is not None and lower > value}
    verdict: Verdict = "leaks" if lower > 0 else "inconclusive"
    if lower == 0 and proved is not None and proved <= statistics.MARGIN:
        verdict = "not_detected"
    return Finding(
        level=unit,
        metric=METRIC,
        verdict=verdict,
        summary=_summary(guarantee.unit, lower, best, proved, refuted, confidence),
        score=lower,
        interval=(lower, proved if proved is not None and proved >= lower else max(reach, lower)),
        chance=0.0,
        notes=notes,
        metrics={
            METRIC: lower,
            "epsilon_lower_gaussian": curve_bound,
            "epsilon_estimate": estimate,
            "epsilon_proved": proved,
            "epsilon_claimed": claimed,
            "delta": delta,
            "canaries": float(len(heads)),
            "guesses": float(best.guesses),
            "correct": float(best.correct),
        },
        bound=proved,
        refuted=bool(refuted),
        # Without a proof that stands, the interval's end is only what these canaries could show.
        doubtful=proved is None or lower > proved,
        files={
            "scores": {"record": np.arange(len(heads)), "member": heads * 1, "score": scores},
            "guesses": {
                "guesses": [tally.guesses for tally in tallies],
                "correct": [tally.correct for tally in tallies],
                METRIC: lowers,
            },
        },
    )


def _summary(
    unit: str,
    lower: float,
    best: bounds.Tally,
    proved: float | None,
    refuted: dict[str, float],
    confidence: float,
) -> str:
    text = f"The audit got {best.correct:,} of {best.guesses:,} guesses about canary {unit}s right"
    if lower == 0:
        return f"{text}, which chance could explain, so it sets no lower bound on ε."
    text += f", so ε is at least {lower:.2f} ({100 * confidence:.4g}% confidence)."
    if refuted:
        claims = " and ".join(f"{name} ε = {format_epsilon(e)}" for name, e in refuted.items())
        return f"{text} The {claims} {'is' if len(refuted) == 1 else 'are'} refuted."
    if proved is None:
        return f"{text} Nothing is proved against this observer."
    return (
        f"{text} That agrees with the proof: it is {lower / proved:.0%} of the proved "
        f"ε = {format_epsilon(proved)}."
    )
