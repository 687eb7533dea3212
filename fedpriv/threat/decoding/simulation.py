"""Updates like a client's, made from the protocol's public facts alone."""

from dataclasses import replace

import numpy as np

from fedpriv.errors import RunError
from fedpriv.mechanisms import Recipe
from fedpriv.mechanisms.protection import apply_defences
from fedpriv.mechanisms.transform import Transform
from fedpriv.models import Network
from fedpriv.records import Records
from fedpriv.streams import Streams
from fedpriv.training import train_locally
from fedpriv.training.defended import ClientTurn, protection_of

_MOST_RECORDS = 64


def transform_input(
    network: Network, start: np.ndarray, records: Records, recipe: Recipe, streams: Streams
) -> np.ndarray:
    """What a client with these records hands to its transform, after its other defences, or to
    its defence's `protect`, before them."""
    update, _ = train_locally(network, start, records, recipe, streams.child("train"))
    if recipe.defence:
        update[recipe.defence.local_coordinates] = 0
        return update
    return apply_defences(update, replace(recipe, transform=None), streams)[0].dense()


def as_transform(
    network: Network,
    start: np.ndarray,
    records: Records,
    recipe: Recipe,
    streams: Streams,
    *,
    client: int = 0,
    round_number: int = 1,
    uses: set[str] | None = None,
) -> Transform:
    """The recipe's transform, or its defence's `protect` at a client that has no state yet.

    It refers to neither of the recipe's own objects, which key the cache of decoders.
    """
    if recipe.transform:
        return Transform(recipe.transform.factory, recipe.transform.options)
    assert recipe.defence is not None
    turn = ClientTurn(
        network=network,
        sent=start,
        records=lambda: records,
        size=len(records),
        recipe=replace(recipe, defence=replace(recipe.defence)),
        streams=streams,
        round=round_number,
        client=client,
        memory={},
    )
    noted = set() if uses is None else uses
    return Transform(lambda: protection_of(turn, noted), {})


def made_up_records(network: Network, records: int, streams: Streams) -> Records:
    count, task = max(2, min(records, _MOST_RECORDS)), network.task
    with streams.as_global("records"):
        x, y = task.probe_inputs(count, network.input_shape), task.probe_targets(count)
    return Records(x.numpy(), y.numpy())


def simulated_update(
    network: Network, start: np.ndarray, records: int, recipe: Recipe, streams: Streams
) -> np.ndarray:
    """From made-up records, or random values if the model cannot learn from those."""
    made_up = made_up_records(network, records, streams)
    try:
        update = transform_input(network, start, made_up, recipe, streams)
        if update.any():
            return update
    except (RunError, RuntimeError, IndexError, ValueError):
        pass
    return streams.numpy("values").standard_normal(len(start), dtype=np.float32) / 100
