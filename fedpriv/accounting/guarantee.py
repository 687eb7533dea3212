"""What the ledger reports: a guarantee for each unit and observer, and each client's spending."""

import math
from dataclasses import dataclass
from decimal import ROUND_CEILING, Decimal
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
    """`add_remove`, `replace` or `zero_out`."""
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
    """For a record against the server; with only the server's noise, for the participant; where
    persons are clipped, for a person whom only this client holds."""


def is_vacuous(epsilon: float, max_advantage: float) -> bool:
    return max_advantage >= _VACUOUS_ADVANTAGE or epsilon >= _VACUOUS_EPSILON


def format_epsilon(epsilon: float) -> str:
    """A proved ε as it is printed everywhere: rounded up, so never better than it was proved.

    It has three decimals below 1, two below 100 and one above, or three digits if tiny or huge.
    """
    if not 0 < epsilon < math.inf:
        return f"{epsilon + 0.0:g}"  # adding 0 turns −0 into 0
    is_extreme = not 0.001 <= epsilon < 1e9
    decimals = 3 if epsilon < 1 else 2 if epsilon < 100 else 1
    if is_extreme:
        decimals = 2 - math.floor(math.log10(epsilon))
    # Twelve digits first, so that the last bit of 0.1 + 0.2 does not make it 0.301.
    rounded = Decimal(f"{epsilon:.12g}").quantize(Decimal(1).scaleb(-decimals), ROUND_CEILING)
    if is_extreme:
        return f"{float(rounded):.3g}"
    if rounded == rounded.to_integral():
        return f"{int(rounded):,}"
    return f"{rounded:,}"
