"""Which guarantees survive clients who collude, and a server that picks weights and cohorts."""

from collections.abc import Iterable
from dataclasses import replace

from fedpriv.accounting import Event, Guarantee, Ledger, format_epsilon
from fedpriv.federation.experiment import Experiment
from fedpriv.results import PlannedAttack, PrivacyResult, ThreatGuarantees
from fedpriv.scenario.schema import Observer


def ledger_against(
    experiment: Experiment, ledger: Ledger, colluders: int, *, tampers: bool
) -> Ledger:
    """The ledger whose guarantees hold against so many corrupt clients, and a malicious server.

    Such a server adds no noise, and may call every client in every round. `ledger` is the honest
    run's, and is returned as it is where the threat changes nothing.
    """
    if not tampers or not experiment.traits.shares_model:
        return ledger.with_colluders(colluders)
    worst = ledger.blank()
    for client, turns in enumerate(_possible_turns(experiment, ledger)):
        for events in turns:
            worst.book(client, events, experiment.rounds)
    return worst.with_colluders(colluders)


def _possible_turns(experiment: Experiment, ledger: Ledger) -> list[list[tuple[Event, ...]]]:
    """For each client, the events of each kind of turn that a server could make it repeat.

    The user's own code may depart from the plan, so these are the turns that were booked. A client
    that took none is credited with the planned mechanisms from which no other departed.
    """
    clients = range(len(experiment.sizes))
    planned, booked = list(map(experiment.planned_events, clients)), map(ledger.turns, clients)
    pairs = list(zip(planned, booked, strict=True))
    departed = {
        event.declaration
        for plan, turns in pairs
        for turn in turns
        if turn != plan
        for event in (*plan, *turn)
        if plan.count(event) != turn.count(event)
    }
    return [
        turns or [tuple(event for event in plan if event.declaration not in departed)]
        for plan, turns in pairs
    ]


def privacy_result(
    experiment: Experiment, ledger: Ledger, attacks: Iterable[PlannedAttack]
) -> PrivacyResult:
    """The ledger's guarantees, with those against the gravest threats and the attacks' own."""
    guarantees, others = ledger.guarantees(), len(experiment.sizes) - 1
    threats: list[tuple[Observer, bool, int]] = []
    if experiment.traits.shares_model:
        threats += [("participant", False, others)] * (others > 1)
        threats += [("server", False, others)] * (others > 0)
        threats += [("server", True, 0)]
    threats += [
        (each.observer, each.tampers, len(each.attackers))
        for each in attacks
        if each.is_beyond_curious
    ]
    found = []
    for observer, tampers, colluders in sorted(set(threats)):
        against = ledger_against(experiment, ledger, colluders, tampers=tampers)
        usual = [each for each in guarantees if each.observer == observer]
        stated = (
            usual if against is ledger else [against.guarantee(g.unit, observer) for g in usual]
        )
        if tampers:
            stated = [_explained(*pair, experiment) for pair in zip(stated, usual, strict=True)]
        found.append(
            ThreatGuarantees(
                observer=observer, tampers=tampers, colluders=colluders, guarantees=stated
            )
        )
    return PrivacyResult(
        guarantees=guarantees,
        clients=ledger.clients(),
        threats=found,
        secure_aggregation=experiment.aggregator.secure,
        same_model_check=experiment.defences.same_model_check,
    )


def _explained(malicious: Guarantee, curious: Guarantee, experiment: Experiment) -> Guarantee:
    """The guarantee against a malicious server, with why it is or is not the curious server's."""
    if curious.epsilon is None and malicious.epsilon is None:
        reason = curious.reason
        if experiment.aggregator.secure:
            reason += " A server that picks the weights can take a secure sum apart."
    elif malicious.epsilon is None:
        reason = "The proof needs a server that follows the protocol."
    elif curious.epsilon is not None and (
        format_epsilon(malicious.epsilon) == format_epsilon(curious.epsilon)
    ):
        reason = f"{malicious.reason} The proof holds for any weights, and for every round."
    elif experiment.defences.distributes_noise:
        adapts = experiment.defences.client_dp and experiment.defences.client_dp.adaptive
        reason = (
            f"{malicious.reason} The server can call one client in all {experiment.rounds:,} "
            + (
                "rounds, and shrink the others' noise by announcing a tiny clip norm to them."
                if adapts
                else "rounds, each with the least cohort that the secure sum allows."
            )
        )
    else:
        reason = (
            f"{malicious.reason} The server can call one client in all {experiment.rounds:,} "
            "rounds, and nothing stops a client whose budget is spent."
        )
    if malicious.epsilon is not None:
        reason += " A client must upload even if its training overflows, since failing is a signal."
    return replace(malicious, reason=reason)
