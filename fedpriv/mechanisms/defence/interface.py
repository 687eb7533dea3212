"""What the author of a `privacy.defence` subclasses, and what it is shown of a client's turn."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

from torch import Tensor, nn

from fedpriv.models import Loss

Layers = dict[str, Tensor]
"""Float32 tensors on the CPU, under the names that the model's `state_dict` gives them."""


class DefenceTurn(ABC):
    """One client's turn. fedpriv notes which of these a defence uses."""

    @property
    @abstractmethod
    def round(self) -> int:
        """Counted from 1."""

    @property
    @abstractmethod
    def client(self) -> int:
        """The client's number, counted from 0."""

    @property
    @abstractmethod
    def size(self) -> int:
        """The client's record count, which is public."""

    @property
    @abstractmethod
    def weights(self) -> Layers:
        """A copy of the weights that training starts from, with the client's local layers."""

    @property
    @abstractmethod
    def model(self) -> nn.Module:
        """This turn's own copy of the model, with those weights, in evaluation mode."""

    @property
    @abstractmethod
    def loss(self) -> Loss:
        """The training loss: from outputs and targets to one loss a record."""

    @property
    @abstractmethod
    def records(self) -> tuple[Tensor, Tensor]:
        """A copy of the client's features and targets. Reading it voids DP-SGD's guarantee."""

    @property
    @abstractmethod
    def state(self) -> dict[str, Any]:
        """What this client keeps between turns. It starts empty, and survives a resume.

        It holds tensors, arrays, numbers, text and None, and lists, tuples and dicts of those.
        """

    @abstractmethod
    def train(
        self, records: tuple[Tensor, Tensor] | None = None, loss: Loss | None = None
    ) -> Layers:
        """The update from the scenario's local training, on other records or another loss if given.

        A defence that calls this reads the records, so it voids DP-SGD's guarantee.
        """


class Defence:
    """Override any of the four methods. Attacks are taken to know all of the code.

    Each turn gets a new instance, so keep whatever has to last in `turn.state`. The global
    generators of `torch`, `numpy` and `random` are seeded for each client and round, except in
    `__init__`, which always gets the same draws.
    """

    def local_layers(self, model: nn.Module) -> Iterable[str]:
        """The names of the modules, parameters or buffers that each client keeps to itself."""
        return ()

    def train(self, turn: DefenceTurn) -> Layers | nn.Module:
        """Local training, which gives the update or the trained `turn.model`.

        Overriding this voids DP-SGD's guarantee.
        """
        return turn.train()

    def protect(self, update: Layers, turn: DefenceTurn) -> Layers:
        """From the update of the shared layers to the upload, with the same names and shapes."""
        return update

    def decode(self, upload: Layers, round: int, client: int | None) -> Layers:
        """At the server: from an upload to the update that is aggregated.

        Under secure aggregation it is given the mean of the uploads, and None for the client.
        """
        return upload
