"""Local training and the defences on it. Each emits the privacy events of what it did."""

from fedpriv.mechanisms.aggregators.server_noise import ServerNoise
from fedpriv.mechanisms.canaries import GradientCanaries
from fedpriv.mechanisms.protection import admit, protect
from fedpriv.mechanisms.recipes import Recipe, Recipes, plan_recipes
from fedpriv.mechanisms.upload import NonFiniteError, Upload
from fedpriv.training.checks import check_network
from fedpriv.training.local import train_locally

__all__ = [
    "GradientCanaries",
    "NonFiniteError",
    "Recipe",
    "Recipes",
    "ServerNoise",
    "Upload",
    "admit",
    "check_network",
    "plan_recipes",
    "protect",
    "train_locally",
]
