"""The membership question: which of these records did the victim train on?"""

from dataclasses import dataclass

import numpy as np
import torch

from fedpriv.models import Network
from fedpriv.records import Records
from fedpriv.tasks.classification import log_odds as log_odds
from fedpriv.threat.attack import Guess, Question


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
    """The final model's mean cross-entropy on the victim's records, if the question asked
    and the task has classes."""


@dataclass(frozen=True, kw_only=True, eq=False)
class MembershipGuess(Guess):
    scores: np.ndarray
    """One for each candidate; higher means member. A person's score is the mean of theirs."""
    threshold: float | None = None
    """For `advantage`: scores above this claim membership. By default the median score."""


def margins(network: Network, records: Records) -> np.ndarray:
    """The task's membership signal for each record: for a classifier, its label's log-odds."""
    outputs = network.logits(records.x).double()
    return network.task.membership_signal(outputs, torch.tensor(records.y)).numpy()
