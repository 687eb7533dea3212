"""Adam on one tensor, through PyTorch's functional form: its optimizer classes import slowly."""

import torch
from torch import Tensor
from torch.optim.adam import adam


class Descent:
    def __init__(self, values: Tensor) -> None:
        self.values = values.requires_grad_()
        self._mean, self._square = torch.zeros_like(values), torch.zeros_like(values)
        self._steps = torch.zeros((), device=values.device)

    def step(self, loss: Tensor, learning_rate: float) -> None:
        self.follow(torch.autograd.grad(loss, self.values)[0], learning_rate)

    def follow(self, gradient: Tensor, learning_rate: float) -> None:
        with torch.no_grad():
            adam(
                [self.values],
                [gradient.contiguous()],
                [self._mean],
                [self._square],
                [],
                [self._steps],
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.99,
                lr=learning_rate,
                weight_decay=0.0,
                eps=1e-12,
                maximize=False,
            )
