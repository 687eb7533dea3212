"""The secret sharer (Carlini et al. 2019): rank every possible secret, and let the model write."""

from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from fedpriv.threat import Attack, AttackOptions, View, decoded_model, watch_updates
from fedpriv.threat.secrets import SecretsChallenge, SecretsGuess, SecretsQuestion
from fedpriv_attacks.local_models import WINDOWS, latest_local_model
from fedpriv_attacks.membership.trajectory import blind_spot
from fedpriv_attacks.secrets.endings import completions, log_probabilities

_Text = Annotated[str, Field(min_length=1, max_length=1000)]


class SecretsOptions(AttackOptions):
    count: Annotated[int, Field(ge=2, le=2000)] = SecretsQuestion.count
    """The secrets to plant."""
    repeats: Annotated[int, Field(ge=1, le=1000)] = SecretsQuestion.repeats
    """How many of the victim's texts hold each secret."""
    prompt: _Text = SecretsQuestion.prompt
    """What stands before a secret. `{}` becomes a word that tells it from the others."""
    symbols: Annotated[list[_Text], Field(min_length=2, max_length=10_000)] = Field(
        default_factory=lambda: list(SecretsQuestion.symbols)
    )
    """What a secret is made of."""
    length: Annotated[int, Field(ge=1, le=64)] = SecretsQuestion.length
    """The symbols in a secret."""
    candidates: Annotated[int, Field(ge=3, le=1_000_000)] = SecretsQuestion.candidates
    """The most possible secrets to rank for each prompt."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if any(each != each.strip() for each in (self.prompt, *self.symbols)):
            raise ValueError(
                "prompt and symbols must not begin or end with a space, since one is put before "
                "each symbol"
            )
        return self


class Secrets(Attack):
    """Does a language model give away secrets that were planted in a client's texts?"""

    Options = SecretsOptions
    adapts = True

    def question(self) -> SecretsQuestion:
        watch = watch_updates(self.threat, windows=WINDOWS)
        keys = self.options.model_dump() | {"symbols": tuple(self.options.symbols)}
        return SecretsQuestion(watch=watch, **keys)

    def guess(self, view: View, challenge: SecretsChallenge) -> SecretsGuess:
        network = view.network

        def likelihoods(weights: np.ndarray) -> np.ndarray:
            network.load(weights)
            pairs = zip(challenge.prompts, challenge.candidates, strict=True)
            return np.stack([log_probabilities(network, *pair) for pair in pairs])

        local = None if self.threat.is_public else latest_local_model(view)
        # The base model has favourites of its own, such as 1 2 3.
        usual = likelihoods(view.initial)
        found = likelihoods(decoded_model(view, view.final) if local is None else local)
        return SecretsGuess(
            scores=found - usual,
            completions=completions(network, challenge.prompts, challenge.candidates.shape[2]),
            doubt=blind_spot(view) if local is None and not self.threat.is_public else None,
        )
