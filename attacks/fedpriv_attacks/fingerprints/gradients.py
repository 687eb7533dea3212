"""The direction in which a client's training would move the model for given records."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from fedpriv.threat import Recipe, Records, TrainingConfig, View, train_locally

_BATCH = 256


class GradientProbe:
    """One plain step, with the clients' loss and their per-record clipping but without noise."""

    def __init__(self, view: View) -> None:
        real = view.setting.recipes[0]
        clipping = None
        if real.dp_sgd and real.dp_sgd.clipping == "per_record":
            clipping = replace(real.dp_sgd, noise_multiplier=0.0)
        step = TrainingConfig(learning_rate=1.0, batch_size=_BATCH, steps=1)
        self._recipe = Recipe(training=step, loss=real.loss, dp_sgd=clipping)
        self._network, self._streams = view.network.clone(), view.streams.child("probe")
        self._never_sent = real.defence.local_coordinates if real.defence else slice(0)

    def descent(self, weights: np.ndarray, records: Records) -> Tensor:
        """Minus the records' mean gradient at these weights, in the layers that clients upload."""
        batches = math.ceil(len(records) / _BATCH)
        if batches > 1:
            parts = np.array_split(np.arange(len(records)), batches)
            total = torch.zeros(len(weights))
            for rows in parts:
                total.add_(
                    self.descent(weights, records.take(rows)), alpha=len(rows) / len(records)
                )
            return total
        update, _ = train_locally(self._network, weights, records, self._recipe, self._streams)
        update[self._never_sent] = 0
        return torch.from_numpy(update)
