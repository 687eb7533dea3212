"""The membership question: which of these records did the victim train on?"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import special
from torch import Tensor

from fedpriv.models import Loss, Network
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


def losses(network: Network, records: Records) -> np.ndarray:
    """The task's own loss on each record, whatever loss the clients train with."""
    if network.task.has_classes:
        return np.asarray(np.logaddexp(0, -margins(network, records)))
    outputs, targets = network.logits(records.x), torch.tensor(records.y)
    return network.task.loss(outputs, targets).double().numpy()


def gradient_sizes(network: Network, records: Records) -> np.ndarray:
    """How hard training pushes on each record: the slope of its loss over that of its margin."""
    if network.task.has_classes:
        return np.asarray(special.expit(-margins(network, records)))
    outputs, targets = network.logits(records.x), torch.tensor(records.y)
    of_loss, of_margin = (
        output_slopes(function, outputs, targets).double().norm(dim=1)
        for function in (network.task.loss, network.task.membership_signal)
    )
    return (of_loss / of_margin).where(of_margin > 0, 0).numpy()


def output_slopes(function: Loss, outputs: Tensor, targets: Tensor) -> Tensor:
    """For each record, the gradient of a loss or signal in that record's outputs."""
    with torch.enable_grad():
        outputs = outputs.detach().clone().requires_grad_()
        return torch.autograd.grad(function(outputs, targets).sum(), outputs)[0]
