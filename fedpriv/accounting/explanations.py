"""The sentences that say why a guarantee holds, why there is none, or what weakens it."""

from collections.abc import Sequence

from fedpriv.accounting.bookings import Bookings
from fedpriv.accounting.declarations import Declaration
from fedpriv.accounting.events import CorrelatedEvent, SparseVectorEvent, UnprotectedEvent
from fedpriv.accounting.guarantee import format_epsilon
from fedpriv.accounting.people import Holdings
from fedpriv.accounting.proofs import is_noiseless

NO_TRAINING = "No client has trained, so nothing depends on the data."
OWN_MODEL_ONLY = "Nothing is uploaded: this is about each client's own model."


def argument(mechanism: Declaration, unit: str) -> str:
    """Why the mechanism gives the unit a guarantee."""
    reason = mechanism.argument
    if mechanism.unit == "record":
        return f"{reason.rstrip('.')}, composed over " + (
            "all of a person's records and the steps of every client that holds one."
            if unit == "person"
            else "all of a client's steps."
        )
    if mechanism.unit == "person":
        return f"{reason.rstrip('.')}, composed over " + (
            "the steps of every client that holds the person."
            if unit == "person"
            else "all of a client's steps. One record can turn its person's clipped gradient "
            "round, so this ε can exceed the person's."
        )
    if unit != "participant" and mechanism.adjacency != "replace":
        return f"{reason} A {unit} can at worst replace the updates that it is part of."
    if mechanism.adjacency == "add_remove":
        return reason
    if unit == "participant":
        return f"{reason} It hides what a participant holds, not that it uploads."
    return f"{reason} That covers all of a client's data, and so a {unit}."


def separation(mechanism: Declaration, bookings: Bookings) -> str:
    """The separation that the mechanism's proof rests on, if it rests on one."""
    for event, rounds in bookings.server.events():
        if isinstance(event, CorrelatedEvent) and event.declaration == mechanism:
            apart = bookings.separation(event.min_separation)
            return (
                f"With a separation of {apart:,}, one client moves the whole run by at most "
                f"{event.blt.sensitivity(rounds, apart):.4g} clip norms."
            )
    return ""


def known_shares(colluders: int) -> str:
    known = {0: "no client", 1: "one client"}.get(colluders, f"{colluders:,} clients")
    return f"It allows for each round's dropouts, and for an observer who has the noise of {known}."


def why_none(
    bookings: Bookings,
    usable: Sequence[Declaration],
    unit: str,
    observer: str,
    *,
    secure_aggregation: bool,
    shares_model: bool,
) -> str:
    """Why there is no guarantee. `usable` are the mechanisms that could have given one."""
    events = bookings.events()
    if not events and not any(each.rounds for each in bookings.clients):
        return "No client trained in any round, so the run says nothing about its defences."
    noised = {e.declaration for e in events if e.declaration and not is_noiseless(e)}
    on_sums = {each for each in noised if each.scope == "cohort"}
    sentences = []
    if any(map(is_noiseless, events)):
        sentences.append("The noise multiplier is 0, and clipping alone proves nothing.")
    if noised & set(usable) or (shares_model and any(e.covers(unit, observer) for e in on_sums)):
        sentences.append("Some rounds or clients went without the noise.")
    if trusting := {each for each in noised if observer in each.trusted}:
        seen = "sum" if secure_aggregation else "updates"
        sentences.append(
            f"The server adds the noise, so it sees the {seen} without it."
            if observer == "server" and trusting <= on_sums
            else f"The proof trusts the {observer}."
        )
    if unit == "participant":
        sentences += [
            f"{each.argument.rstrip('.')} hides one {each.unit}, not all of a participant's "
            "records at once."
            for each in sorted(noised)
            if each.unit != "participant"
        ]
    stated = [event.reason for event in events if isinstance(event, UnprotectedEvent)]
    if not sentences and not stated:
        sentences.append("No mechanism adds noise.")
    sentences += [f"{reason[:1].upper()}{reason[1:].rstrip('.')}." for reason in stated]
    if secure_aggregation and not on_sums and not any(each.is_shared for each in noised):
        sentences.append("Secure aggregation hides single uploads, but their sum is exact.")
    if not shares_model:
        sentences.append("Nothing is uploaded, but a client's own model shows its data.")
    return " ".join(sentences)


def exposure(mechanism: Declaration, exposed: Sequence[Holdings]) -> str:
    """How much of one person there is, in the terms that the mechanism's cost depends on."""
    if mechanism.unit == "person":
        return f"The most clients that hold one person is {max(map(len, exposed)):,}."
    most = max(sum(records for _, records in each) for each in exposed)
    return f"The most records of one person is {most:,}."


def sparse_vector_totals(bookings: Bookings) -> str:
    """The per-parameter ε beside what it adds up to, for the client that spent most."""
    spending = []
    for account in bookings.clients:
        uploads = [(e, n) for e, n in account.events() if isinstance(e, SparseVectorEvent)]
        if uploads:
            total = sum(e.epsilon_per_upload * e.uploads * rounds for e, rounds in uploads)
            spending.append((total, uploads[0][0]))
    if not spending:
        return ""
    total, event = max(spending, key=lambda pair: pair[0])
    return (
        f"ε = {event.epsilon_per_parameter:g} per parameter, for up to {event.upload_limit:,} "
        f"parameters, is ε = {format_epsilon(event.epsilon_per_upload)} for one upload (an "
        f"epoch) and ε = {format_epsilon(total)} for the run."
    )


def vacuous_warning(subject: str, epsilon: float, max_advantage: float) -> str:
    return (
        f"The guarantee {subject} is vacuous: ε = {format_epsilon(epsilon)} promises next to "
        f"nothing, and an attacker's advantage may reach {max_advantage:.3g} of a possible 1."
    )


def delta_warning(delta: float, unit: str, count: int) -> str:
    return (
        f"δ = {delta:g} is not below 1 / {count:,}, the number of {unit}s. Publishing each {unit} "
        f"outright with probability δ would meet it, and expose {delta * count:.3g} of them on "
        "average. Lower privacy.delta."
    )
