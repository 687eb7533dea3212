"""The membership question: which of these records did the victim train on?"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fedpriv.models import Network
from fedpriv.records import Records
from fedpriv.threat.attack import Question


@dataclass(frozen=True, kw_only=True)
class MembershipQuestion(Question):
    candidates: int = 10_000
    """The most members to be asked about. As many non-members come with them."""
    auxiliary: int = 0
    """The most auxiliary records to be given. There may be fewer, or none."""
    knows_training_loss: bool = False
    """The attack assumes that it is told the victim's mean training loss."""


@dataclass(frozen=True, kw_only=True, eq=False)
class MembershipChallenge:
    candidates: Records
    """In random order. In each class, half of them are members."""
    people: np.ndarray
    """For each candidate, a number from 0 that it shares with the same person's other records.
    Without `data.person`, each has a number of its own."""
    training_loss: float | None
    """The final model's mean cross-entropy on the victim's records, if the question asked."""


@dataclass(frozen=True, kw_only=True, eq=False)
class MembershipGuess:
    scores: np.ndarray
    """One for each candidate; higher means member. A person's score is the mean of theirs."""
    threshold: float | None = None
    """For `advantage`: scores above this claim membership. By default the median score."""
    notes: tuple[str, ...] = ()
    """Caveats for the report."""
    doubt: str | None = None
    """Why a low score would be no evidence. It turns `not_detected` into `inconclusive`."""


def margins(network: Network, records: Records) -> np.ndarray:
    """The log-odds that the network gives each record's own label.

    They order records as the loss does, but do not round to a tie when the network is sure.
    """
    return log_odds(network.logits(records.x).double(), torch.tensor(records.y)).numpy()


def log_odds(logits: Tensor, labels: Tensor) -> Tensor:
    """As `margins`, from the logits, and differentiable."""
    own = labels[:, None]
    return logits.gather(1, own)[:, 0] - logits.scatter(1, own, -torch.inf).logsumexp(dim=1)
