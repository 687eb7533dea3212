"""What the ledger reports: a guarantee for each unit and observer, and each client's spending."""

from dataclasses import dataclass
from typing import Literal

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
