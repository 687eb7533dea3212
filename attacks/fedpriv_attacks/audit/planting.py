"""Where to plant canaries so that real gradients drown them least."""

import numpy as np
import torch

from fedpriv.threat import Network, Records, Streams

_BATCH = 32
_GROUP = 25
_MOST_GROUPS = 16


def quiet_coordinates(network: Network, probe: Records, count: int, streams: Streams) -> np.ndarray:
    """The trained coordinates that the probe records' gradients move least, quietest first."""
    rng = streams.numpy("coordinates")
    initial, trained = network.weights.clone(), network.trained_size
    spread = float(initial[:trained].square().mean().sqrt())
    movement = np.zeros(trained)
    for first in range(0, len(probe), _BATCH):
        # Random weights switch on the units that are inactive only at the start.
        shift = torch.from_numpy(spread * rng.standard_normal(trained, dtype=np.float32))
        network.load(initial)
        network.weights[:trained] += shift.to(network.device)
        x = torch.tensor(probe.x[first : first + _BATCH], device=network.device)
        y = torch.tensor(probe.y[first : first + _BATCH], device=network.device)
        with streams.as_global("probe", first):
            loss = network.task.loss(network.module(x), y).mean()
        gradients = torch.autograd.grad(loss, network.parameters, materialize_grads=True)
        movement += torch.cat([g.to_dense().reshape(-1) for g in gradients]).abs().cpu().numpy()
    shuffled = rng.permutation(trained)
    return shuffled[np.argsort(movement[shuffled], kind="stable")[:count]]


def discount_loud(scores: np.ndarray) -> np.ndarray:
    """Scale down canaries that real gradients move a lot, which would look like sure guesses."""
    groups = np.array_split(scores, min(max(len(scores) // _GROUP, 1), _MOST_GROUPS))
    quietest = np.mean(groups[0] ** 2)
    spreads = [np.mean(group**2) for group in groups]
    weights = [quietest / spread if spread > 2 * quietest > 0 else 1.0 for spread in spreads]
    return scores * np.repeat(weights, [len(group) for group in groups])
