"""Membership inference: did the victim train on this record?"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, ClassVar

from pydantic import Field

from fedpriv.errors import InputError
from fedpriv.threat import (
    OBSERVERS,
    Attack,
    AttackOptions,
    Count,
    Network,
    NoGuess,
    NonFiniteError,
    Observer,
    Setting,
    View,
    decoded_model,
    watch_updates,
)
from fedpriv.threat.isolation import Isolating
from fedpriv.threat.membership import (
    MembershipChallenge,
    MembershipGuess,
    MembershipQuestion,
    margins,
)
from fedpriv_attacks.membership.active import ActiveServer
from fedpriv_attacks.membership.reference import reference_models
from fedpriv_attacks.membership.regression import regression_scores
from fedpriv_attacks.membership.trajectory import (
    WINDOWS,
    blind_spot,
    check_trajectory,
    trajectory_scores,
)
from fedpriv_attacks.tampering.protocol import inner_adversary, require_head

_WITH_REFERENCES = ("shadow", "lira", "rmia")
_AUXILIARY = 5000
_AUXILIARY_TEXTS = 100
_TRAJECTORY_CANDIDATES = 2000
_FOLLOW_UPDATES = ("trajectory", "gradients")
_AGAINST_BASE = "Each text is scored by how far its loss has fallen below the base model's."
_LOSS_ONLY = "An attacker who has the weights may learn more with `method: gradients`."
_FINAL_MODEL_ONLY = (
    "This method uses only the final model. The observer also sees updates, from which "
    "`method: trajectory` often learns far more."
)


class MembershipOptions(AttackOptions):
    candidates: Count | None = None
    """The most members to test, with as many non-members: 2,000 for `trajectory`, `gradients` and
    `active`, else 10,000."""
    rounds: Annotated[int, Field(ge=1, le=100_000)] = 10
    """For `active`: the most rounds in which the server picks the weights."""
    references: Annotated[int, Field(ge=2, le=256, multiple_of=2)] = 4
    """For `shadow`, `lira` and `rmia`: the reference models, each of which costs a training."""


class Membership(Attack):
    """Tell the victim's training records from unseen ones of the same class and source."""

    Options = MembershipOptions
    adapts = True
    methods: ClassVar[Mapping[str, tuple[Observer, ...]]] = {
        "trajectory": ("participant", "server"),
        "loss": OBSERVERS,
        **dict.fromkeys(_WITH_REFERENCES, OBSERVERS),
        "active": ("server",),
        "gradients": OBSERVERS,
    }
    tampering_methods = ("active",)

    def question(self) -> MembershipQuestion:
        if self.method == "active":
            return MembershipQuestion(candidates=self.options.candidates or _TRAJECTORY_CANDIDATES)
        if self.method in _FOLLOW_UPDATES:
            return MembershipQuestion(
                candidates=self.options.candidates or _TRAJECTORY_CANDIDATES,
                auxiliary=_AUXILIARY_TEXTS if self.method == "gradients" else 0,
                watch=watch_updates(self.threat, windows=WINDOWS),
            )
        return MembershipQuestion(
            candidates=self.options.candidates or MembershipQuestion.candidates,
            auxiliary=_AUXILIARY if self.method in _WITH_REFERENCES else 0,
            knows_training_loss=self.method == "loss",
        )

    def check(self, setting: Setting, network: Network) -> None:
        if self.method not in _WITH_REFERENCES and "references" in self.options.model_fields_set:
            raise InputError(
                f"references: {self.method} trains no reference models. Remove the key, or choose "
                f"a method from: {', '.join(_WITH_REFERENCES)}."
            )
        if self.method == "lira" and self.options.references < 4:
            raise InputError(
                "references: lira needs 4 or more to estimate a variance. Raise it, or use rmia."
            )
        if self.method == "gradients" and not network.task.reads_text:
            raise InputError(
                "method: gradients is for text. Use trajectory, or for the public, rmia."
            )
        if self.method == "trajectory" and not network.task.starts_trained:
            check_trajectory(network)
        if self.method == "active":
            require_head(setting, network, "active", instead="trajectory")
        elif "rounds" in self.options.model_fields_set:
            raise InputError(
                f"rounds: {self.method} does not pick the weights. Remove the key, or set "
                "method: active."
            )

    def server_adversary(self, view: View, challenge: MembershipChallenge) -> Isolating:
        server = ActiveServer(view, challenge.candidates, self.options.rounds)
        return Isolating(server, view.setting, view.network)

    def guess(self, view: View, challenge: MembershipChallenge) -> MembershipGuess | NoGuess:
        if self.method == "active":
            return inner_adversary(view, ActiveServer).guess()
        view.network.load(decoded_model(view, view.final))
        if self.method in _FOLLOW_UPDATES:
            regresses = self.method == "gradients" or view.network.task.starts_trained
            follow = regression_scores if regresses else trajectory_scores
            scores = follow(view, challenge.candidates)
            if scores is None:
                fallback = _by_loss(view, challenge, "There was no update to follow")
                return replace(fallback, doubt=blind_spot(view))
            return MembershipGuess(scores=scores)
        try:
            guess = (_by_loss if self.method == "loss" else self._by_references)(view, challenge)
        except NonFiniteError:
            return NoGuess("A reference model diverged. Lower training.learning_rate.")
        if not self.threat.is_public:
            return replace(guess, notes=(*guess.notes, _FINAL_MODEL_ONLY))
        if view.network.task.reads_text:
            return replace(guess, notes=(*guess.notes, _LOSS_ONLY))
        return guess

    def _by_references(self, view: View, challenge: MembershipChallenge) -> MembershipGuess:
        from fedpriv_attacks.membership import calibrated  # scipy.optimize is slow to import

        references = reference_models(view, challenge, self.options.references)
        if (references.margins == references.margins[0]).all():
            return _by_loss(view, challenge, "Training did not change the reference models")
        target = margins(view.network, challenge.candidates)
        if self.method == "shadow":
            scores = calibrated.shadow(
                target, references, view.network.task.strata(challenge.candidates.y)
            )
        elif self.method == "lira":
            scores = calibrated.lira(target, references)
        else:
            scores = calibrated.rmia(target, references)
        return MembershipGuess(scores=scores)


def _by_loss(view: View, challenge: MembershipChallenge, excuse: str = "") -> MembershipGuess:
    """Yeom et al. (2018): a record is a member if its loss is below the mean training loss.

    Where the first model can do the task already, most of a loss is how hard the record is, and
    that model's loss is subtracted.
    """
    network, notes = view.network, [f"{excuse}, so the final model's loss was used."] * bool(excuse)
    scores, threshold = margins(network, challenge.candidates), None
    if network.task.starts_trained:
        network.load(view.initial)
        scores -= margins(network, challenge.candidates)
        return MembershipGuess(scores=scores, notes=(*notes, _AGAINST_BASE))
    if challenge.training_loss is not None:
        loss = max(challenge.training_loss, 1e-300)
        threshold = -loss - math.log(-math.expm1(-loss))  # the log-odds at which the loss is that
    return MembershipGuess(scores=scores, threshold=threshold, notes=tuple(notes))
