"""Membership inference: did the victim train on this record?"""

import math
from collections.abc import Mapping
from typing import ClassVar

from fedpriv.scenario.schema import Count, Observer
from fedpriv.threat import Attack, AttackOptions, View
from fedpriv.threat.attack import OBSERVERS
from fedpriv.threat.membership import (
    MembershipChallenge,
    MembershipGuess,
    MembershipQuestion,
    margins,
)


class MembershipOptions(AttackOptions):
    candidates: Count = 10_000
    """The most members to test, with as many non-members."""


class Membership(Attack):
    """Tell the victim's training records from unseen ones of the same class and source."""

    Options = MembershipOptions
    methods: ClassVar[Mapping[str, tuple[Observer, ...]]] = {"loss": OBSERVERS}

    def question(self) -> MembershipQuestion:
        return MembershipQuestion(candidates=self.options.candidates, knows_training_loss=True)

    def guess(self, view: View, challenge: MembershipChallenge) -> MembershipGuess:
        loss = max(challenge.training_loss or 0.0, 1e-300)
        return MembershipGuess(
            scores=margins(view.network, challenge.candidates),
            threshold=-loss - math.log(-math.expm1(-loss)),
        )
