"""The class question: what does a class look like, of which the attacker holds no example?"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fedpriv.streams import Streams
from fedpriv.threat.attack import Adversary, Guess, Question
from fedpriv.threat.view import Setting


@dataclass(frozen=True, kw_only=True)
class ClassQuestion(Question):
    target_class: int | str | None = None
    """By number or name. By default one that the victim has much of, and the attacker little."""
    victim_records: int | None = None
    """Cut the victim's records of the class down to this many."""
    adversary: Callable[[Setting, int, Streams], Adversary] | None = None
    """For an active attack: builds the malicious participant, given the target's class number.
    The model then has one more output, after the real classes, for an artificial class."""


@dataclass(frozen=True, kw_only=True, eq=False)
class ClassChallenge:
    """It is put twice, alike: for the federation, and for a control where nobody has the class."""

    target_class: int
    adversary: Adversary | None
    """The one that the question built, after its last turn."""


@dataclass(frozen=True, kw_only=True, eq=False)
class ClassGuess(Guess):
    samples: np.ndarray
    """Generators × samples × C × H × W, in [0, 1]. Each generator was started separately and
    counts as one trial, so `not_detected` needs about 75 of them."""
