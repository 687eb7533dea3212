"""The keys of a strategy's config that change a client's training."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fedpriv.federation import wire
from fedpriv.mechanisms import Recipe


def learning_rate_in(config: Mapping[str, Any]) -> float | None:
    return next((float(config[key]) for key in wire.LEARNING_RATE_KEYS if key in config), None)


def as_instructed(recipe: Recipe, config: Mapping[str, Any]) -> Recipe:
    """The recipe with the config's learning rate, on which no guarantee depends."""
    rate = learning_rate_in(config)
    if rate is None or rate == recipe.training.learning_rate:
        return recipe
    return replace(recipe, training=recipe.training.model_copy(update={"learning_rate": rate}))
