"""A malicious server: it picks each round's cohort, and the model that each client is sent.

It cannot change the architecture or the clients' code, and has no more rounds than the scenario.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

import numpy as np

if TYPE_CHECKING:
    from fedpriv.threat.view import Sighting


@dataclass(frozen=True, eq=False)
class Dispatch:
    """What a malicious server sends in one round."""

    models: Mapping[int, np.ndarray]
    """By client: the flat weights that it is sent. The keys are the cohort. A client that works
    for the server counts towards the cohort's size, vouches for any model and uploads nothing."""
    announced: Mapping[str, float] = field(default_factory=dict)
    """Values to send in place of those that the aggregator announces, such as a clip norm."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Response:
    """What comes back from one round, before any clipping or noise of the server's own."""

    round: int
    sightings: tuple["Sighting", ...] = ()
    """Each honest client's `upload` or, under secure aggregation, their `sum`. A client that
    dropped out is in none."""
    shares: Mapping[int, float] = field(default_factory=dict)
    """For a `sum`: the factor of each client's upload in it."""
    refusal: str | None = None
    """Why the clients refused the round, if they did."""


class ServerAdversary(Protocol):
    """The part of an active attack that takes the server's place."""

    def dispatch(self, round_number: int) -> Dispatch | None:
        """What to send in this round, counted from 1. None ends the run."""

    def receive(self, response: Response) -> None:
        """Called once after each dispatch."""
