"""Run every check that a recorded run calls for, and account for what ran."""

from dataclasses import dataclass

from fedpriv.accounting import Ledger
from fedpriv.apps.booking import build_ledger, node_account
from fedpriv.apps.budget import Budget, reports_of
from fedpriv.apps.checks.clients import ClientFindings, check_clients
from fedpriv.apps.checks.outcomes import Outcome, merged
from fedpriv.apps.checks.preparation import own_scale, repeated_rows
from fedpriv.apps.checks.recurrence import within_run
from fedpriv.apps.checks.server import ServerFindings, check_server
from fedpriv.apps.options import Options
from fedpriv.apps.setup import Setup
from fedpriv.apps.transcript import Transcript
from fedpriv.apps.verdict import mechanisms_of
from fedpriv.apps.watching.observations import Kind, Report
from fedpriv.report.audit.results import QUESTIONS, Check, CheckName, Claimed

_DELTA = 1e-5
_CLIENTS_KINDS: tuple[Kind, ...] = ("dp_sgd", "local_dp")
_REQUIRED: tuple[CheckName, ...] = ("sensitivity", "noise", "fresh_noise", "side_channels")


@dataclass(frozen=True, eq=False)
class Examination:
    budget: Budget
    checks: list[Check]
    turns_replayed: int

    def unprotected_ledger(self) -> Ledger:
        """A ledger that bounds no attack, for a mechanism that failed a check."""
        ledger = self.budget.ledger.blank()
        for node in range(len(self.budget.accounts)):
            ledger.book(node, ())
        return ledger


def examine(setup: Setup, transcript: Transcript, options: Options) -> Examination:
    known = {each.kind for each in mechanisms_of(transcript)}
    # Undeclared noise is tested only where there is no other, since the ε does not rest on it.
    tested = known or {
        kind for kind in (*_CLIENTS_KINDS, "central_dp") if transcript.releases(kind)
    }
    kinds = [kind for kind in _CLIENTS_KINDS if kind in tested]
    clients = check_clients(setup, transcript, kinds) if kinds else ClientFindings()
    server = check_server(setup, transcript) if "central_dp" in tested else ServerFindings()
    outcomes = [*clients.outcomes, *server.outcomes, *within_run(transcript)]
    outcomes += [
        Outcome(
            name, "not_checked", "No replay got as far as this check.", "Mend the others first."
        )
        for name in _REQUIRED
        if tested and all(each.name != name for each in outcomes)
    ]
    accounts = [
        node_account(transcript, node, repeats_batches=clients.repeats_batches)
        for node in range(transcript.nodes)
    ]
    reports = [
        each for node in (*range(transcript.nodes), None) for each in reports_of(transcript, node)
    ]
    delta = options.delta or next((each.delta for each in reports if 0 < each.delta < 1), _DELTA)
    ledger = build_ledger(transcript, accounts, server.weights, delta)
    budget = Budget(
        transcript=transcript,
        accounts=accounts,
        weights=server.weights,
        ledger=ledger,
        claimed=_claimed(options, known, [each for each in reports if each.delta == delta], delta),
    )
    outcomes += [*own_scale(transcript, accounts), *([] if setup.data else repeated_rows(accounts))]
    checks = merged([*budget.outcomes(), *outcomes])
    checks.sort(key=lambda check: list(QUESTIONS).index(check.name))
    return Examination(budget, checks, clients.turns)


def _claimed(options: Options, kinds: set[Kind], reports: list[Report], delta: float) -> Claimed:
    """Whatever the user leaves open is what the app says, and what its mechanism is meant for."""
    own = max((each.epsilon for each in reports if each.epsilon < float("inf")), default=None)
    unit = options.unit or ("participant" if kinds and "dp_sgd" not in kinds else "record")
    covers_at_client = "local_dp" in kinds or ("dp_sgd" in kinds and unit == "record")
    trusts_server = "central_dp" in kinds and not covers_at_client
    claimed = {
        "epsilon": options.claim or own,
        "delta": delta,
        "unit": unit,
        "observer": options.observer or ("participant" if trusts_server else "server"),
        "by": "user" if options.claim else "app" if own else None,
    }
    return Claimed.model_validate(claimed)
