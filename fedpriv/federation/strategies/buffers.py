"""Keep a server's optimizer off the model's buffers, such as BatchNorm's statistics.

Flower's strategies treat every array as a weight. A step of Adam or of momentum then overshoots
the clients' statistics, and can take a variance to zero.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
from flwr.app import Array, ArrayRecord, Message, MetricRecord
from flwr.serverapp import strategy as flower
from flwr.serverapp.strategy import Strategy
from flwr.serverapp.strategy.fedopt import FedOpt

from fedpriv.federation import wire
from fedpriv.federation.strategies.wrappers import CLIPS_AT_SERVER, with_wrapped

_OPTIMIZERS = (FedOpt, flower.FedAvgM)
_ROUNDING = 1e-5  # relative error of a float32 mean over many clients


def average_buffers(strategy: Strategy, names: Sequence[str]) -> None:
    """Make the strategy give, for the arrays of these names, some average of the clients' values.

    A wrapped strategy is changed itself, so that its wrapper still clips and noises the buffers.
    """
    for each in with_wrapped(strategy):
        if not any(map(_keeps_own_result, with_wrapped(each))):
            aggregate = partial(
                _aggregate, each.aggregate_train, names, isinstance(each, _OPTIMIZERS)
            )
            each.aggregate_train = aggregate  # type: ignore[method-assign]


def _keeps_own_result(strategy: Strategy) -> bool:
    return isinstance(strategy, CLIPS_AT_SERVER) or getattr(strategy, "aggregates_buffers", False)


def _aggregate(
    original: Any, names: Sequence[str], always: bool, server_round: int, replies: Iterable[Message]
) -> tuple[ArrayRecord | None, MetricRecord | None]:
    listed = list(replies)
    if not listed:
        return original(server_round, listed)
    # Read first: some strategies empty the replies.
    models = [cast(ArrayRecord, reply.content[wire.ARRAYS]) for reply in listed]
    values = {name: np.stack([model[name].numpy() for model in models]) for name in names}
    counts = [wire.record_count(reply) for reply in listed]
    arrays, metrics = original(server_round, listed)
    if arrays is None or any(name not in arrays for name in names):
        return arrays, metrics
    # A median, or one client's model, is an average too, and a robust rule has to keep it.
    if not always and all(_is_between(arrays[name].numpy(), values[name]) for name in names):
        return arrays, metrics
    means = {
        name: Array(np.asarray(np.average(each, axis=0, weights=counts), dtype=np.float32))
        for name, each in values.items()
    }
    return ArrayRecord({**arrays, **means}), metrics


def _is_between(result: np.ndarray, values: np.ndarray) -> bool:
    if result.shape != values.shape[1:]:
        return False
    margin = _ROUNDING * np.abs(values).max(0)
    return bool(np.all((values.min(0) - margin <= result) & (result <= values.max(0) + margin)))
