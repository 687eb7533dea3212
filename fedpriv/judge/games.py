"""Which game answers which question."""

import importlib

from fedpriv.errors import InputError
from fedpriv.judge.game import Game
from fedpriv.threat import Question

# Imported on use, so that a run pays only for the games that it plays.
_GAMES = {
    "AttributeQuestion": ("attribute", "AttributeGame"),
    "ClientAuditQuestion": ("audit_participant", "ClientAuditGame"),
    "GradientAuditQuestion": ("audit_record", "GradientAuditGame"),
    "InputAuditQuestion": ("audit_record", "InputAuditGame"),
    "ClassQuestion": ("class_inference", "ClassGame"),
    "MembershipQuestion": ("membership", "MembershipGame"),
    "ParticipationQuestion": ("participation", "ParticipationGame"),
    "PropertyQuestion": ("property", "PropertyGame"),
    "ReconstructionQuestion": ("reconstruction", "ReconstructionGame"),
    "ReidentificationQuestion": ("reidentification", "ReidentificationGame"),
}


def game_for(question: Question) -> type[Game]:
    for kind in type(question).__mro__:
        if kind.__name__ in _GAMES:
            module, name = _GAMES[kind.__name__]
            return getattr(importlib.import_module(f"fedpriv.judge.{module}"), name)
    raise InputError(
        f"question() returned {type(question).__name__}, which no game answers. "
        f"Return one of: {', '.join(_GAMES)}."
    )
