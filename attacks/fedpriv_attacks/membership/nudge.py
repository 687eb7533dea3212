"""How an update moves each record, through parameters of any kind: embeddings, convolutions, norms.

The weights are nudged along the update, less so where many records' gradients meet. That whitens
one parameter at a time, which is weaker than `alignment` but needs nothing of the layer.
"""

from collections.abc import Collection

import numpy as np
import torch

from fedpriv.threat import Network, Records
from fedpriv.threat.batches import batches

_CHUNK = 64


def nudge_weights(
    network: Network, records: Records, skipped: Collection[str], stream: np.random.Generator
) -> np.ndarray:
    """The share of an update to apply to each shared value; 0 for skipped tensors and buffers."""
    chosen = [
        (slot, parameter)
        for slot, parameter in zip(network.slots, network.parameters, strict=False)
        if slot.name not in skipped
    ]
    weights = np.zeros(network.size, dtype=np.float32)
    if not chosen:
        return weights
    places = np.concatenate([slot.offset + np.arange(slot.size) for slot, _ in chosen])
    power = np.zeros(len(places))
    network.module.eval()
    for x, y in batches(network, records, _CHUNK):
        # Under random signs, the square of a sum of gradients averages to their sum of squares.
        signs = torch.tensor(stream.choice([-1, 1], len(y)), device=network.device)
        total = (signs * network.task.membership_signal(network.module(x), y)).sum()
        slopes = torch.autograd.grad(total, [each for _, each in chosen], materialize_grads=True)
        flat = torch.cat([slope.to_dense().flatten() for slope in slopes])
        power += flat.cpu().double().square().numpy()
    usual = np.median(power[power != 0]) if power.any() else 1.0
    weights[places] = usual / (power + usual)
    return weights
