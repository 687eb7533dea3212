"""The interface to whatever plays the clients: downloads in; uploads, events and state out."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, RecordDict

from fedpriv.accounting import Event
from fedpriv.federation import wire
from fedpriv.mechanisms import Upload
from fedpriv.mechanisms.aggregators import Announcement

if TYPE_CHECKING:
    from fedpriv.federation.experiment import Experiment

LOCAL_MODEL = "local-model"
"""In a client's state: the model that it has kept."""
DEFENCE_MEMORY = "defence"
"""In a client's state: the state and the local layers of its `privacy.defence`."""
KEEP_MODEL = "keep-model"
"""Set in a message's config, it tells the client to keep its trained model for its next turn."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Download:
    """What one client is sent for one turn, and what it kept from its earlier turns."""

    client: int
    round: int
    model: Upload | None
    """All of the model or part of it, read-only. None where no model is shared."""
    config: Mapping[str, Any]
    """The strategy's instructions."""
    announced: Announcement
    """The aggregator's instructions."""
    state: RecordDict
    """Change it in place to keep something. It survives a resume; an attribute would not."""

    @property
    def proximal_mu(self) -> float:
        """The weight of FedProx's term."""
        return self.config.get("proximal-mu", 0.0)

    def memory(self) -> dict[str, Any]:
        """A copy of what the client has kept for its `privacy.defence`."""
        return dict(self.state.get(DEFENCE_MEMORY, {}))

    def remember(self, memory: Mapping[str, Any]) -> None:
        if memory:
            self.state[DEFENCE_MEMORY] = ConfigRecord(dict(memory))

    def start(self, initial: np.ndarray) -> np.ndarray:
        """The weights to train from: the client's own, with what it was sent laid over them."""
        if self.model is not None and self.model.indices is None:
            return self.model.values
        own = initial
        if LOCAL_MODEL in self.state:
            own = wire.unpack_dense(cast(ArrayRecord, self.state[LOCAL_MODEL]))
        if self.model is not None:
            own = own.copy()
            own[self.model.indices] = self.model.values
        return own


@dataclass(frozen=True, kw_only=True, eq=False)
class Reply:
    """All that goes back to the server. No loss does, since no guarantee would cover it."""

    upload: Upload | None
    """None where no model is shared."""
    records: int
    """The client's public record count."""
    events: tuple[Event, ...] = ()
    """What the turn's mechanisms did, for the ledger. A turn with none has no guarantee."""


class Clients(ABC):
    """Plays any client of an experiment. Each worker process has a copy."""

    runs_in_driver = False
    """It keeps state in its own attributes, so it must not be copied to workers."""

    def __init__(self, experiment: "Experiment") -> None:
        self.experiment = experiment

    @abstractmethod
    def train(self, downloads: Sequence[Download]) -> Iterable[Reply]:
        """One reply for each download, in order. None may depend on the rest of the group."""
