"""Which game answers which question. A new kind of question is registered here."""

import importlib

from fedpriv.data import Dataset
from fedpriv.errors import InputError
from fedpriv.judge.game import Game
from fedpriv.threat import Question

# Imported on use, so that a run pays only for the games that it plays.
_GAMES = {
    "AttributeQuestion": ("attribute.game", "AttributeGame"),
    "ClientAuditQuestion": ("audit.participant", "ClientAuditGame"),
    "GradientAuditQuestion": ("audit.record", "GradientAuditGame"),
    "InputAuditQuestion": ("audit.record", "InputAuditGame"),
    "ClassQuestion": ("class_inference.game", "ClassGame"),
    "MembershipQuestion": ("membership.game", "MembershipGame"),
    "ParticipationQuestion": ("participation.game", "ParticipationGame"),
    "PropertyQuestion": ("property.game", "PropertyGame"),
    "ReconstructionQuestion": ("reconstruction.game", "ReconstructionGame"),
    "ReidentificationQuestion": ("reidentification.game", "ReidentificationGame"),
    "SecretsQuestion": ("secrets.game", "SecretsGame"),
}
_GAMES_ON_TEXT = {**_GAMES, "ReconstructionQuestion": ("texts.game", "TextGame")}


def game_for(question: Question, dataset: Dataset | None = None) -> type[Game]:
    """Before the data are read, it is the game for tables and images."""
    games = _GAMES_ON_TEXT if dataset is not None and dataset.task.reads_text else _GAMES
    for kind in type(question).__mro__:
        if kind.__name__ in games:
            module, name = games[kind.__name__]
            return getattr(importlib.import_module(f"fedpriv.judge.{module}"), name)
    raise InputError(
        f"question() returned {type(question).__name__}, which no game answers. "
        f"Return one of: {', '.join(_GAMES)}."
    )
