"""Updates like a client's, made from the protocol's public facts alone."""

from dataclasses import replace

import numpy as np

from fedpriv.errors import RunError
from fedpriv.mechanisms import Recipe
from fedpriv.mechanisms.protection import apply_defences
from fedpriv.models import Network
from fedpriv.records import Records
from fedpriv.streams import Streams
from fedpriv.training import train_locally

_MOST_RECORDS = 64


def transform_input(
    network: Network, start: np.ndarray, records: Records, recipe: Recipe, streams: Streams
) -> np.ndarray:
    """What a client with these records hands to its transform, after its other defences."""
    update, _ = train_locally(network, start, records, recipe, streams.child("train"))
    return apply_defences(update, replace(recipe, transform=None), streams)[0].dense()


def simulated_update(
    network: Network, start: np.ndarray, records: int, recipe: Recipe, streams: Streams
) -> np.ndarray:
    """From made-up records, or random values if the model cannot learn from those."""
    count, task = max(2, min(records, _MOST_RECORDS)), network.task
    with streams.as_global("records"):
        x, y = task.probe_inputs(count, network.input_shape), task.probe_targets(count)
    try:
        update = transform_input(network, start, Records(x.numpy(), y.numpy()), recipe, streams)
        if update.any():
            return update
    except (RunError, RuntimeError, IndexError, ValueError):
        pass
    return streams.numpy("values").standard_normal(len(start), dtype=np.float32) / 100
