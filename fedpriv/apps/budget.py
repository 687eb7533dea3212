"""Hold the ε of what ran against the claim, and say where any excess comes from."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from fedpriv.accounting import Ledger, format_epsilon
from fedpriv.apps.booking import NodeAccount, build_ledger
from fedpriv.apps.checks.outcomes import Outcome
from fedpriv.apps.transcript import Transcript
from fedpriv.apps.watching.observations import Mechanism, Release, Report
from fedpriv.report.audit.results import Claimed, Status

ROUNDING = 1.005
"""A claim may be this far off through rounding to three digits, or another accountant."""
_MORE_NOISE = "Claim the observed ε, or add noise; `fedpriv calibrate` finds how much."
_POISSON = (
    "Draw each batch by an independent, unseeded coin for each record, as Opacus's DPDataLoader "
    "does: train on the loader that make_private returns. Or claim the ε without sampling."
)


def reports_of(transcript: Transcript, node: int | None) -> list[Report]:
    """What a node, or for None the server, was told of its ε."""
    seen = [transcript.server.seen] if node is None else [t.seen for t in transcript.by_node[node]]
    return [report for each in seen for report in each.reports if report.steps]


@dataclass(frozen=True, kw_only=True, eq=False)
class Budget:
    transcript: Transcript
    accounts: Sequence[NodeAccount]
    weights: Mapping[int, float]
    ledger: Ledger
    claimed: Claimed

    @property
    def observed(self) -> float | None:
        return self.ledger.guarantee(self.claimed.unit, self.claimed.observer).epsilon

    def outcomes(self) -> list[Outcome]:
        if self.observed is None:
            return [self._no_guarantee()]
        excess = self._excess()
        sampling = list(self._sampling(is_exceeded=excess is not None))
        observed = f"Over the whole run, the observed ε is {format_epsilon(self.observed)}"
        if self.claimed.epsilon is None:
            cause, remedy = f"{observed}, and none is claimed.", "State yours with --claim."
            return [Outcome("epsilon", "not_checked", cause, remedy), *sampling]
        if excess is None:
            cause = f"{observed}, within the claim of {self.claimed.epsilon:.4g}."
            return [Outcome("epsilon", "passed", cause), *sampling]
        if any(each.status == "not_checked" for each in sampling):
            cause = f"{excess} That is without credit for sampling, which could not be checked."
            return [Outcome("epsilon", "not_checked", cause), *sampling]
        found = [
            Outcome("epsilon", "failed", f"{excess} {cause}".strip(), remedy, place)
            for cause, remedy, place in list(self._causes()) or [("", _MORE_NOISE, self._place())]
        ]
        return [*found, *sampling]

    def warnings(self) -> Iterator[str]:
        """Where the user's claim holds, the app may still print a smaller ε than it has."""
        holds = self.claimed.by == "user" and self.observed is not None and not self._excess()
        if holds and (own := self._own_excess()):
            yield f"The app's own figure is too low. {own}"

    def _excess(self) -> str | None:
        claim, observed = self.claimed.epsilon, self.observed
        assert observed is not None
        if claim is not None and observed > claim * ROUNDING:
            return f"The observed ε is {format_epsilon(observed)}, and {claim:.4g} is claimed."
        return self._own_excess() if self.claimed.by == "app" else None

    def _own_excess(self) -> str | None:
        for account in self.ledger.clients():
            own = [
                r for r in reports_of(self.transcript, account.id) if r.delta == self.claimed.delta
            ]
            stated = max((report.epsilon for report in own), default=None)
            if stated and account.epsilon and account.epsilon > stated * ROUNDING:
                observed = format_epsilon(account.epsilon)
                return f"Node {account.id} has an ε of {observed}, and reckons with {stated:.3g}."
        return None

    def _releases(self) -> list[Release]:
        kinds = ("dp_sgd", "local_dp", "central_dp")
        return [each for kind in kinds for each in self.transcript.releases(kind)]  # type: ignore[arg-type]

    def _place(self) -> str:
        return next((each.place for each in self._releases() if each.mechanism), "")

    def _no_guarantee(self) -> Outcome:
        releases, claimed = self._releases(), self.claimed
        reason = self.ledger.guarantee(claimed.unit, claimed.observer).reason
        if any(each.mechanism for each in releases):
            turn = next(filter(None, (each.unprotected for each in self.accounts)), None)
            if self.transcript.server.seen.releases:
                turn = None
            remedy = "Noise every turn, or claim a unit and an observer that the mechanism covers."
            return Outcome(
                "epsilon", "failed", reason, remedy, self._place(), turn.title if turn else ""
            )
        declare = "Declare it with --mechanism, --clip-norm and --noise-multiplier."
        if releases:
            cause = "The app adds noise by its own code, so there is no ε until it is declared."
            return Outcome("epsilon", "not_checked", cause, declare, releases[0].place)
        if any(turn.seen.has_unread_noise for turn in self.transcript.training):
            cause = (
                "No Gaussian noise was seen on a gradient or an update, but other random numbers "
                "were drawn after the gradients."
            )
            remedy = (
                "The audit reads Gaussian noise from PyTorch or NumPy, drawn where it is added."
            )
            return Outcome("epsilon", "not_checked", cause, remedy)
        cause = "The app adds no noise, so it has no ε at all."
        return Outcome("epsilon", "failed", cause, "Train with Opacus, or clip and noise updates.")

    def _sampling(self, *, is_exceeded: bool) -> Iterator[Outcome]:
        """Batches that earn no credit are a fault only if the claim needs the credit."""
        for node, account in enumerate(self.accounts):
            if (sampling := account.sampling) is None:
                continue
            if sampling.rates:
                yield Outcome(
                    "sampling", "passed", f"The batches are Poisson samples: {sampling.reason}."
                )
                continue
            cause = f"Sampling earns no credit for {account.steps:,} steps: {sampling.reason}."
            if not is_exceeded:
                yield Outcome("sampling", "passed", f"{cause} The ε takes none.", size=1)
            elif sampling.is_known:
                yield Outcome("sampling", "failed", cause, _POISSON, sampling.place, f"node {node}")
            else:
                remedy = "Declare --sample-rate, name the records with --data, or run more steps."
                yield Outcome(
                    "sampling", "not_checked", cause, remedy, sampling.place, f"node {node}"
                )
        if self.transcript.server.seen.releases and is_exceeded:
            yield from self._cohorts()

    def _cohorts(self) -> Iterator[Outcome]:
        rounds = [turn.round for turn in self.transcript.training]
        sizes = {rounds.count(number) for number in set(rounds)}
        if sizes == {self.transcript.nodes}:
            return
        status: Status = "failed" if len(sizes) == 1 else "not_checked"
        cause = "Sampling the nodes earns no credit: " + (
            f"each cohort has exactly {max(sizes)}, which no Poisson sample does."
            if len(sizes) == 1
            else "the audit does not test how cohorts are drawn."
        )
        yield Outcome("sampling", status, cause, "Claim the ε without sampling.", self._place())

    def _causes(self) -> Iterator[tuple[str, str, str]]:
        """Each with its remedy and place."""
        miscounts = [found for node in range(len(self.accounts)) for found in self._miscounts(node)]
        yield from miscounts
        stated = {
            each.mechanism.kind: each.mechanism for each in self._releases() if each.mechanism
        }
        for mechanism in stated.values():
            yield from self._faults_of(mechanism)
        if not miscounts and (rounds := self.transcript.rounds) > 1:
            claimed = self.claimed
            first = build_ledger(
                self.transcript, self.accounts, self.weights, claimed.delta, rounds=1
            )
            one = first.guarantee(claimed.unit, claimed.observer).epsilon
            if one and one <= 1.05 * (claimed.epsilon or 0):
                cause = f"One round costs {format_epsilon(one)}, and all {rounds} rounds compose."
                yield cause, f"Count every round. {_MORE_NOISE}", self._place()

    def _miscounts(self, node: int) -> Iterator[tuple[str, str, str]]:
        account = self.accounts[node]
        largest = {
            r.by: r for r in sorted(reports_of(self.transcript, node), key=lambda r: r.steps)
        }
        if (report := largest.get("accountant")) and report.steps < account.steps:
            yield (
                f"The accountant of node {node} counts {report.steps:,} of its {account.steps:,} "
                "steps: a new PrivacyEngine in each round starts again from zero.",
                "Keep the accountant's history in context.state, and restore it in each round.",
                report.place,
            )
        if (report := largest.get("calibration")) and report.steps < account.steps:
            yield (
                f"The noise is calibrated for {report.steps:,} steps, and node {node} takes "
                f"{account.steps:,}.",
                "Calibrate for the steps of all rounds together.",
                report.place,
            )
        if (report := largest.get("local_dp_mod")) and len(account.events) > 1:
            yield (
                f"LocalDpMod's ε is for one round, with no composition, and node {node} takes part "
                f"in {len(account.events)}.",
                "Divide the budget among the rounds.",
                report.place,
            )

    def _faults_of(self, mechanism: Mechanism) -> Iterator[tuple[str, str, str]]:
        place, clip_norm, stated = (
            mechanism.place,
            mechanism.clip_norm,
            mechanism.stated_sensitivity,
        )
        if stated is not None and stated < 2 * clip_norm:
            yield (
                f"LocalDpMod scales its noise by a sensitivity of {stated:g}, whatever it clips "
                f"to. Updates clipped to {clip_norm:g} can be {2 * clip_norm:g} apart.",
                "Set sensitivity to twice clipping_norm.",
                place,
            )
        promised = [r.epsilon for turn in self.transcript.training for r in turn.seen.reports]
        if stated is not None and max(promised, default=0) >= 1:
            cause = "LocalDpMod's formula for the noise is proved only for ε below 1."
            yield cause, "Choose its ε by the figure that this audit observes.", place
        if mechanism.kind == "local_dp" and stated is None:
            cause = "Two clipped updates can be twice the clip norm apart, which this ε allows for."
            yield cause, _MORE_NOISE, self._place()
        if mechanism.kind == "central_dp" and self.weights:
            yield (
                f"The mean is weighted by the nodes' record counts, so one update counts "
                f"{max(self.weights.values()):.3g} times as much as the noise allows for.",
                "Give all nodes one weight, and set num_sampled_clients to the cohort's size.",
                place,
            )
