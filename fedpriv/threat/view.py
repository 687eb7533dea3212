"""What one observer knows and sees. Nothing here leads to the truth or to another's view."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from fedpriv.mechanisms import Recipe, Upload
from fedpriv.mechanisms.aggregators import Aggregator, Sampling, build_aggregator
from fedpriv.models import Network
from fedpriv.records import Column, Records
from fedpriv.scenario.schema import Observer, PrivacyConfig, StrategyConfig, TrainingConfig
from fedpriv.streams import Streams
from fedpriv.threat.model import Threat
from fedpriv.threat.server import ServerAdversary
from fedpriv.threat.traits import StrategyTraits, strategy_maker


@dataclass(frozen=True, kw_only=True)
class Setting:
    """The protocol's public facts, and the attack's place in it."""

    observer: Observer
    attacker: int | None
    """The malicious client, where the observer is a participant. In a coalition, the first."""
    victim: int | None
    """None where the question is about all clients at once."""
    rounds: int
    client_sizes: tuple[int, ...]
    input_shape: tuple[int, ...]
    class_names: tuple[str, ...]
    is_image: bool
    columns: tuple[Column, ...]
    training: TrainingConfig
    strategy: StrategyConfig
    privacy: PrivacyConfig
    recipes: tuple[Recipe, ...]
    """How each client trains and protects its upload, for `train_locally` and `protect`."""
    declared_traits: StrategyTraits | None = None
    declared_aggregator: Aggregator | None = None
    """A run fills these two in. Read `traits` and `aggregator`, which need neither."""
    colluders: tuple[int, ...] = ()
    """The other clients who work for the observer, and share all that they hold and see."""
    tampers: bool = False
    """The observer is a server that picks the weights and the cohorts, in a copy of its own."""
    isolate: bool = False
    """That server is to send the victim another model than the rest."""

    @cached_property
    def threat(self) -> Threat:
        return Threat.of(self.observer, self.attacker, self.colluders)

    @property
    def attackers(self) -> tuple[int, ...]:
        """Every corrupt client, in rising order."""
        return self.threat.clients

    @property
    def least_cohort(self) -> int:
        """The fewest clients that a malicious server can call in a round. Under secure aggregation
        they refuse a cohort below the usual size, since a sum of one would hide nothing."""
        usual = max(1, round(self.strategy.fraction * len(self.client_sizes)))
        return usual if self.aggregator.secure else 1

    @cached_property
    def traits(self) -> StrategyTraits:
        """How the server's strategy treats the uploads."""
        return self.declared_traits or StrategyTraits.of(strategy_maker(self.strategy))

    @cached_property
    def aggregator(self) -> Aggregator:
        """How uploads are admitted, summed and released. It holds none of the server's state."""
        sampling = Sampling.of(self.strategy, len(self.client_sizes), self.rounds)
        return self.declared_aggregator or build_aggregator(self.privacy, sampling)

    @property
    def victim_recipe(self) -> Recipe:
        """Client 0's, where the question is about all clients at once."""
        return self.recipes[self.victim or 0]

    @property
    def sees_each_upload(self) -> bool:
        """Whether the observer gets the uploads one by one, with their senders."""
        return self.threat.server and self.aggregator.reveals == "upload"


@dataclass(frozen=True, kw_only=True)
class Watch:
    """What to keep of the run for an attack, within what its observer may see.

    The public sees nothing but the final model, whatever it asks for.
    """

    models: bool = False
    """The server keeps each round's model; a participant, its downloads and uploads."""
    uploads: Literal["none", "victim", "all"] = "none"
    """Whose uploads the server keeps. Under secure aggregation it gets each round's sum."""
    rounds: frozenset[int] | None = None
    """Only these rounds, counted from 1. By default all."""
    windows: int | None = None
    """The attack uses only the victim's mean update, and the mean model that it started from, in
    each of so many equal parts of the run. The server's sightings of one victim's turn then hold
    the means of that turn's part, and only those are stored. This has no effect together with
    `models`, `uploads="all"`, `privacy.transform` or `privacy.defence`."""

    def covers(self, round_number: int) -> bool:
        return self.rounds is None or round_number in self.rounds


@dataclass(frozen=True, kw_only=True, eq=False)
class Sighting:
    """One vector that an observer saw. Its arrays are read-only."""

    round: int
    kind: Literal["model", "download", "upload", "sum"]
    """The global model after the round; the model that these clients were sent; a client's
    upload as it was sent; or the round's sum of uploads, divided as the server divides it,
    before any noise at the server."""
    clients: tuple[int, ...]
    """Who downloaded or uploaded it."""
    vector: Upload
    sent: np.ndarray | None = None
    """For the server's record of a partial download: the coordinates that it sent. `vector` then
    has the sent values there, and those of the global model elsewhere."""
    announced: Mapping[str, float] = field(default_factory=dict)
    """For a download: the values that the aggregator sent with it."""


@dataclass(frozen=True, kw_only=True, eq=False)
class View:
    """An observer's knowledge after the run."""

    setting: Setting
    network: Network
    """The attack's own copy, which holds the final global model when it is handed over."""
    initial: np.ndarray
    final: np.ndarray
    sightings: Sequence[Sighting]
    """In the order seen. They are mapped from disk, so many cost little memory."""
    own_records: Records | None
    """The corrupt clients' training records, joined in the order of `setting.attackers`."""
    auxiliary: Records
    """The records that the question asked for. No client trained on them."""
    streams: Streams
    cache: dict[str, Any]
    """Shared by this observer's attacks on the honest run, or by the copies of one `property`
    game, for costly things such as reference models. Key an entry by all that it depends on: a
    result must not depend on other attacks. Only an entry whose key starts with "shared:" is kept
    for a sweep's other runs with this training."""
    adversary: ServerAdversary | None = None
    """After a malicious server's run: what `Attack.server_adversary` gave, with all it has kept."""
