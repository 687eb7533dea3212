"""Pool the tripwire's readings into what each generator should draw."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fedpriv.threat import Streams

LATENT = 2
"""The length of a generator's latent vector."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Reading:
    """Both are scaled alike, so their ratio is the mean of the records that tripped the wire."""

    total: np.ndarray
    count: float


@dataclass(frozen=True, kw_only=True, eq=False)
class ClassMoments:
    moments: Tensor
    """Generators × (1 + LATENT) × pixels: the class's mean, then directions in which it varies."""
    variance: Tensor
    """Of one pixel of each generator's mean."""


def weighted_by_sender(
    readings: Sequence[tuple[int, Hashable, Reading]], typical: np.ndarray
) -> list[Reading]:
    """One reading a round, from single uploads' readings, each with its round and sender.

    A sender counts by how much of an image its readings hold over the whole run. That is judged
    along the `typical` image, which averages the noise of all pixels.
    """
    amounts: dict[Hashable, list[float]] = defaultdict(list)
    for _, sender, reading in readings:
        amounts[sender].append(float(reading.total @ typical))
    weights = {sender: max(0.0, float(np.mean(each))) for sender, each in amounts.items()}
    if not (most := max(weights.values(), default=0.0)):
        return []
    rounds: dict[int, Reading] = {}
    for number, sender, reading in readings:
        weight, before = weights[sender] / most, rounds.get(number)
        rounds[number] = Reading(
            total=np.float32(weight) * reading.total + (before.total if before else 0),
            count=weight * reading.count + (before.count if before else 0),
        )
    return list(rounds.values())


def pool(
    readings: Sequence[Reading], generators: int, streams: Streams, *, exact: bool
) -> ClassMoments | None:
    """Each generator weighs the readings its own way, so their spread reflects the noise.

    Readings that are `exact` differ only as the class's records do, which adds variety.
    """
    if sum(reading.count for reading in readings) < 1e-6:
        return None
    totals = torch.from_numpy(np.stack([reading.total for reading in readings])).float()
    counts = torch.tensor([reading.count for reading in readings])
    shape = (len(counts), generators)
    weights = torch.from_numpy(streams.numpy("resampling").gamma(4, size=shape)).float().T
    mass = (weights @ counts).clamp(min=1e-6)
    moments = torch.zeros(generators, 1 + LATENT, totals.shape[1])
    moments[:, 0] = weights @ totals / mass[:, None]
    residuals = totals - counts[:, None] * totals.sum(dim=0) / counts.sum()
    if exact:
        mixes = torch.from_numpy(streams.numpy("variety").normal(size=(*shape, LATENT))).float()
        moments[:, 1:] = mixes.permute(1, 2, 0) @ residuals / (counts.norm() * LATENT**0.5)
    variance = weights.square() @ residuals.square().mean(dim=1) / mass.square()
    return ClassMoments(moments=moments, variance=variance + 1e-6)
