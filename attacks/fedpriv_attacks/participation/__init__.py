"""Tell the owners who took part from those who did not, by other records of theirs."""

from typing import Annotated

import numpy as np
from pydantic import Field
from scipy import special

from fedpriv.threat import Attack, NoGuess, NonFiniteError, View
from fedpriv.threat.participation import (
    ParticipationChallenge,
    ParticipationGuess,
    ParticipationQuestion,
)
from fedpriv_attacks.fingerprints import Likeness, WatchOptions, likeness, standardised
from fedpriv_attacks.participation.reference import surprising_fit

_RIDGE = 1.0


class ParticipationOptions(WatchOptions):
    known_records: Annotated[int, Field(ge=1)] = 200
    """The most records that the attacker knows of each owner."""
    outsiders: Annotated[int, Field(ge=2, le=10_000)] = 400
    """The most owners to test who did not take part."""


class Participation(Attack):
    """Did this owner take part, given other records of theirs?"""

    Options = ParticipationOptions
    adapts = True

    def question(self) -> ParticipationQuestion:
        return ParticipationQuestion(
            watch=self.options.watch(self.observer),
            known_records=self.options.known_records,
            outsiders=self.options.outsiders,
        )

    def guess(self, view: View, challenge: ParticipationChallenge) -> ParticipationGuess | NoGuess:
        sees_each = view.setting.sees_each_upload
        found = likeness(view, challenge.candidates, gram=not sees_each)
        if isinstance(found, NoGuess):
            return found
        if sees_each:
            # The expected number of senders that are this owner.
            odds = special.log_softmax(found.log_odds(), axis=1)
            return ParticipationGuess(scores=special.logsumexp(odds, axis=0))
        try:
            cues = np.stack([_share_in_sums(found), surprising_fit(view, challenge.candidates)])
        except (NonFiniteError, np.linalg.LinAlgError):
            return NoGuess("The reference model diverged. Lower training.learning_rate.")
        return ParticipationGuess(scores=standardised(cues).sum(axis=0))


def _share_in_sums(found: Likeness) -> np.ndarray:
    """Regress the sums on all candidates at once, so that none gets credit for a look-alike."""
    assert found.gram is not None
    ridge = _RIDGE * np.eye(len(found.gram))
    return np.linalg.solve(found.gram + ridge, found.style.mean(axis=0))
