"""The threat model: who is corrupt, what they can see, and how they may tamper."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from fedpriv.mechanisms import Upload
from fedpriv.models import Network
from fedpriv.records import Records
from fedpriv.scenario.schema import Observer
from fedpriv.streams import Streams
from fedpriv.threat.server import ServerAdversary


@dataclass(frozen=True, kw_only=True, eq=False)
class Turn:
    """One turn of a malicious participant in a running federation."""

    round: int
    network: Network
    """The participant's own copy, holding the model as it has just downloaded it."""
    own_records: Records
    honest_upload: Callable[[Records], Upload]
    """What an honest client with these records would upload now, mechanisms included."""
    honest_update: Callable[[Records], np.ndarray]
    """The change that plain training on these records makes, with no mechanism at all."""
    client: int = 0
    """Whose turn it is, where one adversary plays a coalition."""


class Adversary(Protocol):
    """The part of an active attack that takes a client's place. It may upload anything."""

    def take_turn(self, turn: Turn) -> Upload: ...


@dataclass(frozen=True, kw_only=True)
class Threat:
    """The corrupt parties, who pool what they see. With none, there is only the public.

    A corrupt party follows the protocol, unless an adversary takes its place.
    """

    server: bool = False
    clients: tuple[int, ...] = ()
    adversaries: Mapping[int, Adversary] = field(default_factory=dict, compare=False)
    """By corrupt client: the code that takes its turns."""
    streams: Streams | None = field(default=None, compare=False)
    """The adversaries' random streams, which are apart from the honest clients'."""
    server_adversary: ServerAdversary | None = field(default=None, compare=False)
    """The code that picks the cohorts and the models in a corrupt server's place."""

    def __post_init__(self) -> None:
        if self.adversaries and (self.streams is None or self.adversaries.keys() - self.clients):
            raise ValueError("an adversary needs streams, and the place of a corrupt client")
        if self.server_adversary is not None and not self.server:
            raise ValueError("a server adversary needs the place of a corrupt server")

    @staticmethod
    def of(observer: Observer, attacker: int | None, colluders: Sequence[int] = ()) -> "Threat":
        """The threat of an observer, and of the clients who work for it."""
        corrupt = {attacker or 0, *colluders} if observer == "participant" else set(colluders)
        return Threat(server=observer == "server", clients=tuple(sorted(corrupt)))

    @property
    def is_public(self) -> bool:
        return not self.server and not self.clients

    @property
    def observer(self) -> Observer:
        """The kind of observer whose guarantees bound these parties."""
        return "server" if self.server else "participant" if self.clients else "public"

    @property
    def name(self) -> str:
        """Such as `server` or `participant-3`. It names the file of what they saw."""
        return "-".join([self.observer, *map(str, self.clients)])

    def can_see(self, kind: str, clients: Sequence[int], revealed: str) -> bool:
        """Whether these parties see a `Sighting` of this kind about these clients.

        `revealed` is what the aggregator shows the server: each `upload`, or only the `sum`.
        """
        if self.server and kind in ("model", "download", revealed):
            return True
        return kind in ("download", "upload") and len(clients) == 1 and clients[0] in self.clients
