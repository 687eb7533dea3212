"""How well each record's gradient lines up with an update, once both are whitened.

An update is mostly what all records have in common. What one record adds lies in directions that
few others use, so each direction is weighed by the inverse of the update's power there. A linear
layer's gradient is an outer product, which gives those directions from two small covariances, as
in K-FAC (Martens and Grosse 2015), without forming any record's gradient.
"""

from collections import defaultdict
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from fedpriv.threat import Network, Records
from fedpriv.threat.batches import batches, row_records

_CHUNK = 256
_MOST_DIRECTIONS = 1024
_WIDEST_LAYER = 32_768  # beyond this, the records' activations would not fit in memory
_POWER_FLOOR = 1e-5  # of the mean power, which keeps rounding errors from being amplified


class Aligner:
    """Scores one set of records against any number of updates."""

    def __init__(self, network: Network, records: Records) -> None:
        self._network, self._records = network, records
        shared = {slot.name for slot in network.slots}
        self._layers = {
            key: layer
            for name, layer in network.module.named_modules()
            if isinstance(layer, nn.Linear)
            and (key := f"{name}.weight".lstrip(".")) in shared
            and layer.in_features <= _WIDEST_LAYER
        }
        self._inputs: dict[str, tuple[Tensor, _Spectrum]] = {}
        self.read: set[str] = set()
        """The tensors of the layers that the latest `cosines` covered."""

    def cosines(self, weights: np.ndarray, change: np.ndarray) -> np.ndarray:
        """Each record's whitened cosine over the usable linear layers, up to a factor."""
        self._network.load(weights)
        changes = self._network.split(torch.tensor(change))
        factors = self._factors()
        self.read = {*factors, *(key.removesuffix("weight") + "bias" for key in factors)}
        product = torch.zeros(len(self._records), dtype=torch.float64)
        square = torch.zeros_like(product)
        for key, (inputs, slopes) in factors.items():
            if not (inputs.isfinite().all() and slopes.isfinite().all()):
                return np.full(len(self._records), np.nan)
            if not (changes[key].any() and inputs.any() and slopes.any()):
                continue
            # The first layer's inputs never change, and are usually the widest.
            if key not in self._inputs or not torch.equal(self._inputs[key][0], inputs):
                self._inputs[key] = inputs, _Spectrum(inputs)
            right, left = self._inputs[key][1], _Spectrum(slopes)
            size = float(changes[key].abs().max())
            rotated = left.basis.T @ (changes[key] / size) @ right.basis
            precision = 1 / _power(rotated, torch.outer(left.variances, right.variances))
            along = right.scores @ (rotated * precision).T * left.scores
            length = right.scores.square() @ precision.T * left.scores.square()
            scale = left.scale * right.scale / size
            product += along.sum(dim=1).double() * scale
            square += length.sum(dim=1).double() * scale**2
        return (product / square.sqrt().clamp(min=1e-300)).numpy()

    def _factors(self) -> dict[str, tuple[Tensor, Tensor]]:
        """For each usable layer, its inputs and the slope of the log-odds in its outputs."""
        network, records = self._network, self._records
        calls: dict[str, list[tuple[Tensor, Tensor, Tensor]]] = defaultdict(list)
        parts: dict[str, list[tuple[Tensor, Tensor]]] = defaultdict(list)
        on_sequences: set[str] = set()

        def note(key: str, _: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
            rows = row_records(inputs[0])
            if inputs[0].shape[:-1] != rows.shape or rows.dim() > 1 or len(rows) > len(x):
                on_sequences.add(key)
                return output
            calls[key].append((rows, inputs[0].detach().clone(), output))
            return output.clone()  # an in-place activation must not overwrite what was noted

        hooks = [
            layer.register_forward_hook(partial(note, key)) for key, layer in self._layers.items()
        ]
        try:
            network.module.eval()
            for x, y in batches(network, records, _CHUNK) if self._layers else ():
                calls.clear()
                total = network.task.membership_signal(network.module(x), y).sum()
                # Only a layer that is applied once to each record has an outer-product gradient.
                orders = {}
                for key, seen in calls.items():
                    rows, order = torch.cat([each[0] for each in seen]).sort()
                    if key not in on_sequences and rows.tolist() == list(range(len(x))):
                        orders[key] = order
                if not orders:
                    return {}
                outputs = [each[2] for key in orders for each in calls[key]]
                found = iter(torch.autograd.grad(total, outputs, materialize_grads=True))
                for key, order in orders.items():
                    inputs = torch.cat([each[1] for each in calls[key]])[order]
                    slopes = torch.cat([next(found) for _ in calls[key]])[order]
                    parts[key].append((inputs.cpu(), slopes.cpu()))
        finally:
            for hook in hooks:
                hook.remove()
        return {
            key: (torch.cat([each[0] for each in chunks]), torch.cat([each[1] for each in chunks]))
            for key, chunks in parts.items()
            if sum(len(each[0]) for each in chunks) == len(records)
        }


class _Spectrum:
    """The principal directions of some rows, their variances, and the rows in that basis."""

    def __init__(self, rows: Tensor) -> None:
        # Kept apart, since the squares of a noised model's activations can overflow a float32.
        self.scale = float(rows.abs().max())
        rows = rows / self.scale
        if rows.shape[1] <= _MOST_DIRECTIONS:
            self.basis = torch.linalg.eigh((rows.T @ rows).double()).eigenvectors.float()
        else:
            self.basis = torch.svd_lowrank(rows, q=min(len(rows), _MOST_DIRECTIONS), niter=1)[2]
        self.scores = rows @ self.basis
        self.variances = self.scores.double().square().mean(dim=0)


def _power(rotated: Tensor, variances: Tensor) -> Tensor:
    """The update's mean square in each octave of the gradients' variance.

    Noise from a defence shows as power that stops falling, so it needs no setting of its own.
    """
    octave = (variances / variances.max()).clamp(min=1e-12).log2().neg().long().flatten()
    squares = rotated.square().flatten()
    means = torch.bincount(octave, squares) / torch.bincount(octave).clamp(min=1)
    return (means[octave] + _POWER_FLOOR * squares.mean() + 1e-20).view_as(rotated)
