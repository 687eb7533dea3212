"""Networks as flat weight vectors, the built-in architectures, losses and evaluation."""

from fedpriv.models.architectures import MODELS
from fedpriv.models.building import MAX_PARAMETERS, build_network
from fedpriv.models.evaluation import Evaluation, evaluate, predict
from fedpriv.models.network import Network, Slot
from fedpriv.tasks.losses import LOSSES, Loss, build_loss

__all__ = [
    "LOSSES",
    "MAX_PARAMETERS",
    "MODELS",
    "Evaluation",
    "Loss",
    "Network",
    "Slot",
    "build_loss",
    "build_network",
    "evaluate",
    "predict",
]
