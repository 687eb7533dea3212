"""What the ledger reports, and the words that go with it."""

from dataclasses import dataclass
from typing import Literal

from fedpriv.accounting.events import SparseVectorEvent

Unit = Literal["record", "person", "participant"]
Observer = Literal["server", "participant", "public"]

_VACUOUS_ADVANTAGE = 0.99
_VACUOUS_EPSILON = 30.0


@dataclass(frozen=True, kw_only=True)
class Guarantee:
    """What is proved for one unit against one observer. With no guarantee, ε is None."""

    unit: Unit
    observer: Observer
    epsilon: float | None
    delta: float | None
    adjacency: str | None
    """`add_remove` or `replace`."""
    accountant: str | None
    reason: str
    max_advantage: float | None
    """The largest TPR − FPR that any attacker can reach."""
    vacuous: bool


@dataclass(frozen=True, kw_only=True)
class ClientAccount:
    """One client's spending under the first mechanism that it passed through."""

    id: int
    records: int
    rounds: int
    steps: int | None
    sample_rate: float | None
    noise_multiplier: float | None
    epsilon: float | None
    """For a record against the server; with only the server's noise, for the participant."""


def is_vacuous(epsilon: float, max_advantage: float) -> bool:
    return max_advantage >= _VACUOUS_ADVANTAGE or epsilon >= _VACUOUS_EPSILON


def format_epsilon(epsilon: float) -> str:
    return f"{epsilon:,.0f}" if 1000 <= epsilon < 1e12 else f"{epsilon:.4g}"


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


def sparse_vector_totals(event: SparseVectorEvent, run_epsilon: float) -> str:
    return (
        f"ε = {event.epsilon_per_parameter:g} per parameter, for up to {event.upload_limit:,} "
        f"parameters, is ε = {format_epsilon(event.epsilon_per_upload)} for one upload (an "
        f"epoch) and ε = {format_epsilon(run_epsilon)} for the run."
    )


def argument(mechanism: str, unit: str) -> str:
    """Why the mechanism gives the unit a guarantee."""
    if mechanism == "dp_sgd":
        return "DP-SGD, composed over " + (
            "all of a person's records and the steps of every client that holds one."
            if unit == "person"
            else "all of a client's steps."
        )
    if mechanism == "client_dp_server":
        reason = "The server clips each update and noises the sum, and keeps the cohorts secret."
        if unit == "participant":
            return reason
        return f"{reason} A {unit} can at worst replace the updates that it is part of."
    reason = (
        "Each client clips and noises its own update, composed over the rounds it took part in."
        if mechanism == "client_dp_client"
        else "The sparse vector technique, summed over parameters and uploads."
    )
    if unit == "participant":
        return f"{reason} It hides what a participant holds, not that it uploads."
    return f"{reason} That covers all of a client's data, and so a {unit}."
