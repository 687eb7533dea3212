"""SGD and Adam on one flat vector, with PyTorch's formulas; `torch.optim` is slow to import."""

import math

import torch
from torch import Tensor

from fedpriv.scenario.schema import TrainingConfig

_BETAS = 0.9, 0.999
_EPSILON = 1e-8


class Optimizer:
    """One round's optimizer. Weight decay and FedProx's term use no data, so come after noise."""

    def __init__(self, parameters: Tensor, config: TrainingConfig, proximal_mu: float) -> None:
        self._parameters = parameters
        self._config = config
        self._proximal_mu = proximal_mu
        self._steps = 0
        if proximal_mu:
            self._anchor = parameters.clone()
        if config.momentum or config.optimizer == "adam":
            self._mean = torch.zeros_like(parameters)
        if config.optimizer == "adam":
            self._square = torch.zeros_like(parameters)

    def step(self, gradient: Tensor) -> None:
        """Move the parameters; `gradient` is overwritten."""
        config, parameters = self._config, self._parameters
        if config.weight_decay:
            gradient.add_(parameters, alpha=config.weight_decay)
        if self._proximal_mu:
            gradient.add_(parameters - self._anchor, alpha=self._proximal_mu)
        if config.optimizer == "adam":
            self._adam(gradient)
            return
        if config.momentum:
            gradient = torch.add(gradient, self._mean, alpha=config.momentum, out=self._mean)
        parameters.add_(gradient, alpha=-config.learning_rate)

    def _adam(self, gradient: Tensor) -> None:
        first, second = _BETAS
        self._steps += 1
        self._mean.lerp_(gradient, 1 - first)
        self._square.lerp_(gradient.square_(), 1 - second)
        # Both bias corrections are folded into scalars, which saves a pass over the vector.
        correction = math.sqrt(1 - second**self._steps)
        spread = torch.sqrt(self._square, out=gradient).add_(_EPSILON * correction)
        rate = self._config.learning_rate * correction / (1 - first**self._steps)
        self._parameters.addcdiv_(self._mean, spread, value=-rate)
