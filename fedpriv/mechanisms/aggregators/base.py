"""The interface between a round's uploads and what the server's strategy is given."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Self

import numpy as np

from fedpriv.accounting import Event, is_noisy
from fedpriv.mechanisms.upload import Upload
from fedpriv.scenario.schema import PrivacyConfig, StrategyConfig
from fedpriv.streams import Streams

State = Mapping[str, np.ndarray]
"""What the server keeps from round to round. It is saved in checkpoints, and is in no view."""
Announcement = Mapping[str, float]
"""The public values that the server sends each client with a round's model."""


@dataclass(frozen=True)
class Sampling:
    """How the run chooses its cohorts."""

    clients: int
    rounds: int
    fraction: float
    dropout: float = 0.0
    min_separation: int | None = None
    count_turns: Callable[[], int] | None = field(default=None, compare=False)
    """Works out `most_turns` from the run's own cohorts of fixed size."""

    @classmethod
    def of(cls, strategy: StrategyConfig, clients: int, rounds: int) -> "Sampling":
        return cls(clients, rounds, strategy.fraction, strategy.dropout, strategy.min_separation)

    @property
    def separation(self) -> int:
        """`min_separation` as far as it can matter in a run of this length."""
        return max(min(self.min_separation or 1, self.rounds), 1)

    @property
    def asked_cohort(self) -> int:
        return max(1, round(self.fraction * self.clients))

    @property
    def largest_separation(self) -> int:
        """The most that leaves enough clients for every cohort."""
        return self.clients // self.asked_cohort

    @property
    def cohort(self) -> int:
        """The size of a fixed cohort. It is below `asked_cohort` only in an attack's copy of the
        federation, where another number of clients rounds differently."""
        return max(min(self.asked_cohort, self.clients // self.separation), 1)

    def most_turns(self) -> int:
        """The most fixed cohorts that any one client is chosen for."""
        return self.count_turns() if self.count_turns else -(-self.rounds // self.separation)


@dataclass(frozen=True, eq=False)
class Release:
    """The outcome of one sum."""

    mean: np.ndarray
    """The mean update that the strategy is given."""
    events: tuple[Event, ...] = ()
    """What was done to it, for the server's side of the ledger."""
    state: State = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Aggregator:
    """How uploads are prepared, admitted, summed and released. Each default is the plain mean's.

    `prepare` is the client's code, and the other methods are the server's. A proof may rest on
    `prepare` only for the client that runs it, since any other client can skip it. Workers hold
    copies of this object, so all that changes belongs in the `State`.
    """

    secure: bool = False
    """The server sees each sum and no single upload. The sum is ideal: no protocol is run."""

    releases_once_a_round: ClassVar[bool] = True
    """Each round has exactly one release, even with no client in it, and the strategy is shown
    neither an upload nor the cohort."""
    poisson_sampling: ClassVar[bool] = False
    """Each client is chosen independently, and only the server learns who was."""
    clips_uploads: ClassVar[bool] = False
    """`admit` bounds every upload, so an attack gains nothing from a large one."""

    @classmethod
    def is_selected(cls, privacy: PrivacyConfig) -> bool:
        """For a class in `AGGREGATORS`: whether the scenario's keys ask for it."""
        return False

    @classmethod
    def applies(cls, privacy: PrivacyConfig, sampling: Sampling) -> bool:
        """`is_selected`, for a class whose choice also depends on how cohorts are chosen."""
        return cls.is_selected(privacy)

    @classmethod
    def build(cls, privacy: PrivacyConfig, sampling: Sampling, **options: Any) -> Self:
        return cls(secure=privacy.secure_aggregation, **options)

    @property
    def reveals(self) -> Literal["upload", "sum"]:
        """What the server sees, before any noise of its own."""
        return "sum" if self.secure else "upload"

    @property
    def hides_uploads_from_strategy(self) -> bool:
        return self.secure or self.releases_once_a_round

    @property
    def adds_noise(self) -> bool:
        """Whether the release is noised, at the server or by the clients."""
        return any(map(is_noisy, (*self.planned_events(), *self.planned_client_events())))

    @property
    def least_cohort(self) -> int:
        """A round with fewer clients is called off, whatever the server wants: nobody uploads."""
        return 1

    def overrides(self, method: str) -> bool:
        """Whether this aggregator does something else there than the plain mean."""
        return getattr(type(self), method) is not getattr(Aggregator, method)

    def announce(self, state: State) -> Announcement:
        """The state is empty before the first release."""
        return {}

    def prepare(
        self, upload: Upload, announced: Announcement, streams: Streams
    ) -> tuple[Upload, tuple[Event, ...]]:
        """What an honest client does last to its upload, and the events of that."""
        return upload, ()

    def admit(self, upload: Upload, announced: Announcement) -> Upload:
        """What the server enforces on any upload, which is well formed, finite and read-only."""
        return upload

    def admit_count(self, count: float) -> float:
        """What the server enforces on any `Upload.count`, which is finite."""
        return count

    def weight(self, records: int) -> float:
        """An upload's factor in the sum, from the record count that its client states."""
        return records

    def divisor(self, total_weight: float) -> float:
        """What turns the sum into a mean."""
        return total_weight or 1

    def release(
        self, total: np.ndarray, total_weight: float, state: State, streams: Streams
    ) -> Release:
        """From the weighted sum of the admitted uploads. The streams are this round's own."""
        return Release(total / np.float32(self.divisor(total_weight)))

    def adapt(self, count: float, total_weight: float, state: State, streams: Streams) -> State:
        """The next round's state, from the sum of the admitted counts and the release's state.

        The round's events have to pay for whatever this lets `announce` reveal.
        """
        return state

    def planned_events(self) -> tuple[Event, ...]:
        """What `release` will emit in each round, for `fedpriv check`."""
        return ()

    def planned_client_events(self) -> tuple[Event, ...]:
        """What `prepare` will emit in each turn, for `fedpriv check`."""
        return ()

    def budgeted_events(self) -> tuple[Event, ...]:
        """The events of the costliest round that an honest server allows, for `calibrate`."""
        return (*self.planned_events(), *self.planned_client_events())
