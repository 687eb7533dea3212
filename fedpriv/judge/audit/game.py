"""What all audits share: the coins, the observer's cut-down view, and the finding."""

from dataclasses import replace
from typing import Any, ClassVar, Literal

import numpy as np

from fedpriv.accounting import Guarantee, format_epsilon
from fedpriv.errors import InputError, RunError
from fedpriv.judge import statistics
from fedpriv.judge.audit import bounds as audit_bounds
from fedpriv.judge.game import NOT_FINITE, Case, Finding, Game, Laboratory, Outcome, Variation
from fedpriv.mechanisms import Upload
from fedpriv.results import Verdict
from fedpriv.scenario.schema import Level
from fedpriv.threat import NoGuess, Sighting, View, Watch
from fedpriv.threat.audit import AuditGuess, SpikeQuestion

METRIC = "epsilon_lower"
_PROBE_RECORDS = 256
_MOST_VALUES_KEPT = 200_000_000
_ASSUMPTIONS = (
    "epsilon_lower assumes nothing about the mechanism. epsilon_lower_gaussian holds only if its "
    "trade-off curve is Gaussian. epsilon_estimate also assumes Gaussian scores, and is no bound."
)


class AuditGame(Game):
    """An audit trains its own copy of the federation, and tests that copy's ledger."""

    unit: ClassVar[Literal["record", "participant"]]

    def levels(self) -> dict[str, Level]:
        return {"": self.unit}

    def watch(self) -> Watch:
        return Watch()

    def flip(self, canaries: int) -> np.ndarray:
        return self.case.streams.numpy("audit coins", self.unit).random(canaries) < 0.5

    def judge(
        self, guess: Any, heads: np.ndarray, outcome: Outcome, laboratory: Laboratory
    ) -> list[Finding]:
        if isinstance(guess, NoGuess):
            return [Finding.failed(self.unit, METRIC, guess)]
        if not isinstance(guess, AuditGuess) or np.shape(guess.scores) != heads.shape:
            raise RunError(
                f"{self.case.id}: guess() must return NoGuess, or an AuditGuess with one score "
                f"for each of the {len(heads)} canaries."
            )
        proved, honest = (
            each.ledger.guarantee(self.unit, self.case.setting.observer)
            for each in (outcome, laboratory.honest)
        )
        notes = list(guess.notes)
        if proved.epsilon and honest.epsilon and abs(proved.epsilon / honest.epsilon - 1) > 0.01:
            notes.append(
                f"The audited copy has ε = {format_epsilon(proved.epsilon)} and the honest run "
                f"{format_epsilon(honest.epsilon)}, since they took different steps."
            )
        finding = audit_finding(
            np.asarray(guess.scores, dtype=np.float64),
            heads,
            proved,
            delta=self.case.setting.privacy.delta,
            claimed=self.question.claimed_epsilon,
            confidence=self.case.confidence,
        )
        return [replace(finding, notes=[*notes, *finding.notes])]


class SpikeGame(AuditGame):
    """An audit whose canaries each have a coordinate, which is all that is kept of a sighting."""

    def __init__(self, case: Case, question: SpikeQuestion) -> None:
        super().__init__(case, question)
        streams = case.attack_streams.child("audit")
        unseen = streams.numpy("probe").permutation(case.dataset.test_rows)[:_PROBE_RECORDS]
        probe = case.dataset.records.take(unseen)
        self.spikes = question.plant(case.setting, case.network.clone(), probe, streams)
        coordinates, size = self.spikes.coordinates, case.network.size
        if len(np.intersect1d(coordinates, np.arange(size))) != max(len(coordinates), 1):
            raise InputError(f"plant() must give each canary its own coordinate below {size}.")
        most = _MOST_VALUES_KEPT // max(case.setting.rounds, 1)
        if len(coordinates) > most:
            raise InputError(
                f"canaries: {len(coordinates):,} are too many to follow for "
                f"{case.setting.rounds:,} rounds. Use at most {most:,}."
            )
        self._positions = np.full(size, -1, dtype=np.int32)
        self._positions[coordinates] = np.arange(len(coordinates))

    def observe(self, laboratory: Laboratory, variation: Variation) -> tuple[Outcome, View]:
        seen: list[Sighting] = []

        def keep(sighting: Sighting) -> None:
            # The server's downloads are its own models, which tell it nothing new.
            if sighting.kind != "download" or self.case.setting.observer != "server":
                seen.append(replace(sighting, vector=self._cut_down(sighting)))

        variation = replace(variation, watch=self.question.watch, listener=keep)
        outcome = laboratory.rerun(self.case, variation)
        view, coordinates = outcome.view(self.case, Watch()), self.spikes.coordinates
        return outcome, replace(
            view,
            initial=view.initial[coordinates],
            final=view.final[coordinates],
            sightings=tuple(seen),
        )

    def _cut_down(self, sighting: Sighting) -> Upload:
        vector, coordinates = sighting.vector, self.spikes.coordinates
        real_clients = len(self.case.setting.client_sizes)
        if sighting.kind == "upload" and sighting.clients[0] >= real_clients:
            own = np.array([sighting.clients[0] - real_clients], dtype=np.int32)
            return Upload(vector.dense()[coordinates[own]], own, len(coordinates))
        if vector.indices is None:
            return Upload.whole(vector.values[coordinates])
        positions = self._positions[vector.indices]
        kept = np.flatnonzero(positions >= 0)
        kept = kept[np.argsort(positions[kept])]
        return Upload(vector.values[kept], positions[kept], len(coordinates))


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
    tallies = audit_bounds.tallies(scores, heads)
    bounds = audit_bounds.corrected(audit_bounds.epsilon_lower, tallies, delta, confidence)
    lower, best = max(bounds), tallies[int(np.argmax(bounds))]
    flawless = [replace(tally, correct=tally.guesses) for tally in tallies]
    reach = max(audit_bounds.corrected(audit_bounds.epsilon_lower, flawless, delta, confidence))
    proved = guarantee.epsilon
    curve_bound = estimate = None
    notes = [
        f"With {len(heads):,} canaries, even faultless guesses could show no more than "
        f"ε = {reach:.2f}. A low bound is no evidence that ε is small."
    ]
    if proved and guarantee.delta:  # Every guarantee with a δ comes from Gaussian noise.
        by_curve = audit_bounds.epsilon_lower_gaussian
        curve_bound = max(audit_bounds.corrected(by_curve, tallies, delta, confidence))
        estimate = audit_bounds.epsilon_estimate(scores, heads, delta)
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
        summary=_summary(unit, lower, best, proved, refuted, confidence),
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
                METRIC: bounds,
            },
        },
    )


def _summary(
    unit: str,
    lower: float,
    best: audit_bounds.Tally,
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
    return f"{text} That is {lower / proved:.0%} of the proved ε = {format_epsilon(proved)}."
