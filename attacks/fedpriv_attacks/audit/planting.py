"""Where to plant canaries so that real gradients drown them least."""

import numpy as np
import torch
from torch.nn import functional

from fedpriv.models import Network
from fedpriv.records import Records
from fedpriv.streams import Streams

_BATCH = 32


def quiet_coordinates(network: Network, probe: Records, count: int, streams: Streams) -> np.ndarray:
    """The trained coordinates that the probe records' gradients move least, in random order."""
    rng = streams.numpy("coordinates")
    initial, trained = network.weights.clone(), network.trained_size
    spread = float(initial[:trained].square().mean().sqrt())
    loudness = np.zeros(trained)
    for first in range(0, len(probe), _BATCH):
        # Jolting the weights wakes units that are idle only at the start.
        jolt = torch.from_numpy(spread * rng.standard_normal(trained, dtype=np.float32))
        network.load(initial)
        network.weights[:trained] += jolt.to(network.device)
        x = torch.tensor(probe.x[first : first + _BATCH], device=network.device)
        y = torch.tensor(probe.y[first : first + _BATCH], device=network.device)
        with streams.as_global("probe", first):
            loss = functional.cross_entropy(network.module(x), y)
        gradients = torch.autograd.grad(loss, network.parameters, materialize_grads=True)
        loudness += torch.cat([g.to_dense().reshape(-1) for g in gradients]).abs().cpu().numpy()
    shuffled = rng.permutation(trained)
    return rng.permutation(shuffled[np.argsort(loudness[shuffled], kind="stable")[:count]])
