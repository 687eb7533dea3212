"""The defences. Each emits the privacy events of what it did."""

import importlib
from typing import TYPE_CHECKING, Any

from fedpriv.mechanisms.aggregators import ServerNoise
from fedpriv.mechanisms.canaries import GradientCanaries
from fedpriv.mechanisms.client_dp import clipped
from fedpriv.mechanisms.defence import Defence, DefenceTurn, Layers
from fedpriv.mechanisms.protection import admit, apply_defences, protect
from fedpriv.mechanisms.recipes import Recipe, Recipes, plan_recipes
from fedpriv.mechanisms.upload import NonFiniteError, Upload

if TYPE_CHECKING:
    from fedpriv.training import check_network, train_locally

__all__ = [
    "Defence",
    "DefenceTurn",
    "GradientCanaries",
    "Layers",
    "NonFiniteError",
    "Recipe",
    "Recipes",
    "ServerNoise",
    "Upload",
    "admit",
    "apply_defences",
    "check_network",
    "clipped",
    "plan_recipes",
    "protect",
    "train_locally",
]


def __getattr__(name: str) -> Any:
    """Two released names live in `fedpriv.training`, which imports this package."""
    if name in ("check_network", "train_locally"):
        return getattr(importlib.import_module("fedpriv.training"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
