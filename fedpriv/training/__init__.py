"""A client's local training, with or without DP-SGD."""

from fedpriv.training.checks import check_network
from fedpriv.training.local import train_locally

__all__ = ["check_network", "train_locally"]
