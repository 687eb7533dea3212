"""The data, models and evaluation that the peers share."""

from functools import cache

import numpy as np
import torch
from torch import Tensor, nn


@cache
def load(path: str, part: str) -> tuple[Tensor, Tensor]:
    """`part` is train or test. The images are padded to 32 × 32 once, not at every step."""
    with np.load(path) as file:
        images, labels = torch.from_numpy(file[f"{part}_x"]), torch.from_numpy(file[f"{part}_y"])
    return nn.functional.pad(images, (2, 2, 2, 2)).float().div_(255), labels


def build(name: str) -> nn.Sequential:
    if name == "shokri_mlp":
        dense = [nn.Linear(1024, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 10)]
        for layer in dense[::2]:
            nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")
        return nn.Sequential(nn.Flatten(), *dense)
    return nn.Sequential(
        *(nn.Conv2d(1, 32, 5), nn.Tanh(), nn.MaxPool2d(3)),
        *(nn.Conv2d(32, 64, 5), nn.Tanh(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(256, 200), nn.Tanh(), nn.Linear(200, 10)),
    )


def accuracy(model: nn.Module, path: str) -> float:
    images, labels = load(path, "test")
    with torch.no_grad():
        guesses = torch.cat([model(batch).argmax(1) for batch in images.split(250)])
    return (guesses == labels).float().mean().item()
