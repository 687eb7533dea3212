"""What a mechanism did, as frozen data. The ledger reads these, never the scenario's settings."""

import json
import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from functools import lru_cache
from typing import Any, get_args

from fedpriv.accounting.blt import Blt
from fedpriv.accounting.declarations import (
    BY_NAME,
    NOISE_IN_SHARES,
    NOISE_ON_SCHEDULE,
    SPARSE_VECTOR,
    Declaration,
)
from fedpriv.accounting.errors import require


@dataclass(frozen=True, kw_only=True)
class GaussianEvent:
    """Steps that each added Gaussian noise to a clipped sum over a Poisson sample."""

    mechanism: str | Declaration
    """`dp_sgd`, `dp_sgd_person`, `client_dp_client`, `client_dp_server`, or another mechanism's
    declaration."""
    noise_multiplier: float
    """The deviation that was really added, in clip norms."""
    sensitivity: float = 1.0
    """In clip norms: 2 for batch clipping and for noise at the client."""
    sample_rate: float = 1.0
    steps: int = 1

    def __post_init__(self) -> None:
        given = self.mechanism
        known = not given.pure if isinstance(given, Declaration) else given in BY_NAME
        require(known, "mechanism", given, f"one of {tuple(BY_NAME)}, or a Gaussian Declaration")
        noise, rate = self.noise_multiplier, self.sample_rate
        require(0 <= noise < math.inf, "noise_multiplier", noise, "finite and at least 0")
        require(0 < self.sensitivity < math.inf, "sensitivity", self.sensitivity, "above 0")
        require(0 < rate <= 1, "sample_rate", rate, "above 0 and at most 1")
        require(0 <= self.steps <= 10**15, "steps", self.steps, "between 0 and 1e15")
        declared = self.declaration
        if declared.scope == "cohort" and "server" not in declared.trusted:
            require(rate == 1, "sample_rate", rate, "1 against a server that knows the cohort")

    @property
    def declaration(self) -> Declaration:
        return BY_NAME[self.mechanism] if isinstance(self.mechanism, str) else self.mechanism


@dataclass(frozen=True, kw_only=True)
class NoiseShareEvent(GaussianEvent):
    """A client clipped its update and added a share of the noise, for a secure sum.

    `noise_multiplier` is that of all the shares together.
    """

    mechanism: str | Declaration = NOISE_IN_SHARES
    shares: int
    """This client added 1 / `shares` of the variance."""
    assured: int = 1
    """The shares that are in the sum whatever the server does. A round that is booked with its
    number counts the shares that were booked for it instead."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.declaration.is_shared, "mechanism", self.mechanism, "a client's, zero_out")
        require(1 <= self.assured <= self.shares, "assured", self.assured, "from 1 to shares")
        _require_one_whole_step(self)


@dataclass(frozen=True, kw_only=True)
class CorrelatedEvent(GaussianEvent):
    """One round of noise on the sum, correlated with that of earlier rounds by a `Blt`.

    `noise_multiplier` is the deviation before correlation. All rounds are one Gaussian mechanism.
    """

    mechanism: str | Declaration = NOISE_ON_SCHEDULE
    min_separation: int
    """If the booked rounds show a client that came back sooner, the ledger goes by those."""
    decay: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        kind = (self.declaration.scope, self.declaration.adjacency)
        require(kind == ("cohort", "zero_out"), "mechanism", self.mechanism, "a cohort's, zero_out")
        require(self.min_separation >= 1, "min_separation", self.min_separation, "at least 1")
        _require_one_whole_step(self)
        blt = self.blt
        object.__setattr__(self, "decay", blt.decay)
        object.__setattr__(self, "scale", blt.scale)

    @property
    def blt(self) -> Blt:
        return Blt(self.decay, self.scale)


def _require_one_whole_step(event: GaussianEvent) -> None:
    require(event.sample_rate == 1, "sample_rate", event.sample_rate, "1 for this kind of noise")
    require(event.steps == 1, "steps", event.steps, "1 for this kind of noise")


@dataclass(frozen=True, kw_only=True)
class SparseVectorEvent:
    """Uploads that the sparse vector technique picked and noised, of clamped values."""

    epsilon_per_parameter: float
    upload_limit: int
    """The most values that one upload may hold. All are paid for, however few were sent."""
    uploads: int = 1

    def __post_init__(self) -> None:
        price = self.epsilon_per_parameter
        require(0 < price < math.inf, "epsilon_per_parameter", price, "finite and above 0")
        require(self.upload_limit >= 0, "upload_limit", self.upload_limit, "at least 0")
        require(self.uploads >= 0, "uploads", self.uploads, "at least 0")

    @property
    def declaration(self) -> Declaration:
        return SPARSE_VECTOR

    @property
    def epsilon_per_upload(self) -> float:
        return self.epsilon_per_parameter * self.upload_limit


@dataclass(frozen=True, kw_only=True)
class UnprotectedEvent:
    """A stage that proves nothing. It does not void a private stage of the same round."""

    reason: str

    @property
    def declaration(self) -> None:
        return None


Event = GaussianEvent | SparseVectorEvent | UnprotectedEvent

_KINDS = {kind.__name__: kind for kind in (*get_args(Event), NoiseShareEvent, CorrelatedEvent)}


def is_noisy(event: Event) -> bool:
    """Whether the event added any noise."""
    if isinstance(event, GaussianEvent):
        return event.noise_multiplier > 0
    return event.declaration is not None


def events_to_json(events: Iterable[Event]) -> str:
    return _to_json(tuple(events))


@lru_cache(maxsize=4096)
def _to_json(events: tuple[Event, ...]) -> str:
    rows = [[type(event).__name__, asdict(event)] for event in events]
    return json.dumps(rows, default=lambda numpy_scalar: numpy_scalar.item())


@lru_cache(maxsize=4096)
def events_from_json(text: str) -> tuple[Event, ...]:
    return tuple(_event(kind, fields) for kind, fields in json.loads(text))


def _event(kind: str, fields: dict[str, Any]) -> Event:
    if isinstance(fields.get("mechanism"), dict):
        fields["mechanism"] = Declaration(**fields["mechanism"])
    return _KINDS[kind](**fields)
