"""The audit questions: which way did each canary's coin fall?

The attack designs the canaries. The judge flips a fair coin for each, trains a copy of the
federation, and turns the number of right guesses into a lower bound on ε.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fedpriv.models import Network
from fedpriv.records import Records
from fedpriv.streams import Streams
from fedpriv.threat.attack import Guess, Question
from fedpriv.threat.view import Setting


@dataclass(frozen=True, kw_only=True, eq=False)
class Spikes:
    """Canaries that are zero but for one value: `height`, at a coordinate of their own."""

    coordinates: np.ndarray
    height: float


@dataclass(frozen=True, kw_only=True)
class AuditQuestion(Question):
    claimed_epsilon: float | None = None
    """A claim to test beside the ledger's."""


@dataclass(frozen=True, kw_only=True)
class SpikeQuestion(AuditQuestion):
    plant: Callable[[Setting, Network, Records, Streams], Spikes]
    """Given the untrained model and a few records that nobody trains on."""


@dataclass(frozen=True, kw_only=True)
class GradientAuditQuestion(SpikeQuestion):
    """Each canary is a record of the victim's, and the spike is its gradient."""


@dataclass(frozen=True, kw_only=True)
class ClientAuditQuestion(SpikeQuestion):
    """Each canary is a client, numbered after the real ones, and the spike is its update."""


@dataclass(frozen=True, kw_only=True)
class InputAuditQuestion(AuditQuestion):
    """Each canary is a record of the victim's that the attack made from an unseen one."""

    canaries: int
    exact: bool
    """Having fewer unseen records than `canaries` is an error."""
    plant: Callable[[Setting, Records, Streams], Records]


@dataclass(frozen=True, kw_only=True, eq=False)
class SpikeChallenge:
    """The view's vectors hold only the canaries' coordinates: position i is canary i's.

    A canary client's own upload holds only its own position.
    """

    spikes: Spikes
    signed: bool
    """Every canary took part, and heads made its spike positive. Otherwise heads included the
    spike: without it the canary was absent, or sent zeros."""


@dataclass(frozen=True, kw_only=True, eq=False)
class InputChallenge:
    canaries: Records


@dataclass(frozen=True, kw_only=True, eq=False)
class AuditGuess(Guess):
    scores: np.ndarray
    """For each canary: above 0 guesses heads, and the further from 0, the more certainly."""
