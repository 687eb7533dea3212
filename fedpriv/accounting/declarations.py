"""What a mechanism's noise protects, and from whom. Every event carries such a declaration."""

from dataclasses import dataclass
from typing import Literal

from fedpriv.accounting.errors import require

# The (scope, unit, adjacency) combinations that `proofs.py` has an argument for.
_PROVABLE = (
    ("client", "record", "add_remove"),
    ("client", "person", "add_remove"),
    ("client", "participant", "replace"),
    ("client", "participant", "zero_out"),
    ("cohort", "participant", "add_remove"),
    ("cohort", "participant", "zero_out"),
)


@dataclass(frozen=True, order=True, kw_only=True)
class Declaration:
    """The ledger composes events with equal declarations, and reads no meaning into `name`."""

    name: str
    scope: Literal["client", "cohort"]
    """`client`: each client noises its own contribution, and the event is booked for it.
    `cohort`: one draw of noise covers a round's sum, and the event is booked for the server."""
    unit: Literal["record", "person", "participant"]
    """What is sampled and clipped. Each gives some bound for a record and for a person."""
    adjacency: Literal["add_remove", "replace", "zero_out"]
    """`zero_out`: the client takes its turns either way, and contributes zeros or its updates."""
    trusted: tuple[Literal["server", "participant"], ...] = ()
    """The observers who see the value before it is noised. Nothing is proved against them."""
    argument: str
    """One sentence for reports, on why the guarantee holds."""
    pure: bool = False
    """The guarantee has δ = 0, and adds up over rounds."""

    def __post_init__(self) -> None:
        kind = (self.scope, self.unit, self.adjacency)
        require(kind in _PROVABLE, "(scope, unit, adjacency)", kind, f"one of {_PROVABLE}")
        known = not isinstance(self.trusted, str) and set(self.trusted) <= {"server", "participant"}
        require(known, "trusted", self.trusted, "a tuple of 'server' and 'participant'")
        object.__setattr__(self, "trusted", tuple(self.trusted))

    @property
    def is_shared(self) -> bool:
        """Each client adds a share of the noise, and relies on the others' in the same sum."""
        return self.scope == "client" and self.adjacency == "zero_out"

    def covers(self, unit: str, observer: str) -> bool:
        fits = self.unit == "participant" or unit != "participant"
        return fits and observer not in self.trusted

    def adjacency_for(self, unit: str) -> str:
        """To a mechanism that clips whole updates, one more record is a replaced update."""
        return "replace" if self.unit == "participant" != unit else self.adjacency


DP_SGD = Declaration(
    name="dp_sgd", scope="client", unit="record", adjacency="add_remove", argument="DP-SGD."
)
DP_SGD_PERSON = Declaration(
    name="dp_sgd_person",
    scope="client",
    unit="person",
    adjacency="add_remove",
    argument="DP-SGD that samples and clips persons.",
)
NOISE_AT_CLIENT = Declaration(
    name="client_dp_client",
    scope="client",
    unit="participant",
    adjacency="replace",
    argument=(
        "Each client clips and noises its own update, composed over the rounds it took part in."
    ),
)
NOISE_AT_SERVER = Declaration(
    name="client_dp_server",
    scope="cohort",
    unit="participant",
    adjacency="add_remove",
    trusted=("server",),
    argument="The server clips each update and noises the sum, and keeps the cohorts secret.",
)
NOISE_ON_SCHEDULE = Declaration(
    name="client_dp_scheduled",
    scope="cohort",
    unit="participant",
    adjacency="zero_out",
    trusted=("server",),
    argument=(
        "The server clips each update, noises the sums, and keeps a client's turns apart. "
        "Sampling earns nothing."
    ),
)
NOISE_IN_SHARES = Declaration(
    name="client_dp_distributed",
    scope="client",
    unit="participant",
    adjacency="zero_out",
    argument=(
        "Each client clips its update and adds a share of the noise, and only the sum is seen. "
        "Sampling earns nothing."
    ),
)
SPARSE_VECTOR = Declaration(
    name="sparse_vector",
    scope="client",
    unit="participant",
    adjacency="replace",
    argument="The sparse vector technique, summed over parameters and uploads.",
    pure=True,
)

BY_NAME = {each.name: each for each in (DP_SGD, DP_SGD_PERSON, NOISE_AT_CLIENT, NOISE_AT_SERVER)}
"""The Gaussian mechanisms that an event may give by name alone."""
