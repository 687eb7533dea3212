"""All that an attack plugin needs: the protocol, the views, and the questions it can answer.

Each question lives in a module of its own, with its challenge and its guess.
"""

from fedpriv.threat.attack import Adversary, Attack, AttackOptions, NoGuess, Question, Turn
from fedpriv.threat.updates import Update, observed_updates, updates_caveat
from fedpriv.threat.view import Setting, Sighting, View, Watch

__all__ = [
    "Adversary",
    "Attack",
    "AttackOptions",
    "NoGuess",
    "Question",
    "Setting",
    "Sighting",
    "Turn",
    "Update",
    "View",
    "Watch",
    "observed_updates",
    "updates_caveat",
]
