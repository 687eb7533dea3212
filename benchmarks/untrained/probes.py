"""Attacks that never look at the model. In a fair game none of them can beat chance."""

from typing import ClassVar

import numpy as np

from fedpriv.threat import Attack, Watch
from fedpriv.threat.membership import MembershipGuess, MembershipQuestion
from fedpriv.threat.participation import ParticipationGuess, ParticipationQuestion
from fedpriv.threat.property import PropertyGuess, PropertyQuestion
from fedpriv.threat.reconstruction import ReconstructionGuess, ReconstructionQuestion
from fedpriv.threat.reidentification import ReidentificationGuess, ReidentificationQuestion


def signal(name, records, setting):
    """One number for each record."""
    x = records.x.reshape(len(records), -1).astype(np.float64)
    if name == "oddness":
        # How badly a record fits a table's encoding: values that have no feature, or lie far out.
        return 5 * x[:, _other_features(setting)].sum(axis=1) + np.square(x).sum(axis=1)
    return x[:, ("trait", "visit").index(name)]


def _other_features(setting):
    return [column.stop - 1 for column in setting.columns if column.kind == "categorical"]


class Features(Attack):
    methods: ClassVar = dict.fromkeys(("trait", "visit", "oddness"), ("server",))

    def question(self):
        return MembershipQuestion()

    def guess(self, view, challenge):
        return MembershipGuess(scores=signal(self.method, challenge.candidates, view.setting))


class OwnerFeatures(Attack):
    methods: ClassVar = dict.fromkeys(("trait", "oddness", "spread"), ("server",))

    def question(self):
        return ParticipationQuestion()

    def guess(self, view, challenge):
        name, summary = ("trait", np.std) if self.method == "spread" else (self.method, np.mean)
        scores = [summary(signal(name, each, view.setting)) for each in challenge.candidates]
        return ParticipationGuess(scores=np.array(scores))


class Position(Attack):
    """Names the first owner for the first sender, and so on."""

    def question(self):
        return ReidentificationQuestion(watch=Watch(uploads="all"))

    def guess(self, view, challenge):
        return ReidentificationGuess(scores=np.eye(len(challenge.senders)))


class Sizes(Attack):
    """Takes large and late clients for the holders of the property."""

    def question(self):
        return PropertyQuestion(copies=2)

    def guess(self, view, challenge):
        clients = np.array(challenge.clients)
        return PropertyGuess(scores=np.array(view.setting.client_sizes)[clients] + clients / 100)


class Prototypes(Attack):
    """Guesses made-up records with a low trait and rare values, which resemble only some rows."""

    def question(self):
        return ReconstructionQuestion()

    def guess(self, view, challenge):
        setting = view.setting
        x = view.streams.numpy().normal(0, 0.3, (20, int(np.prod(setting.input_shape))))
        x[:, 0] -= 1.5
        x[:, _other_features(setting)] += 3
        x = 0.5 + x / 16 if setting.is_image else x
        return ReconstructionGuess(records=x.reshape(-1, *setting.input_shape))
