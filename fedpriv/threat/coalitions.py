"""What corrupt clients know between them: their records, their uploads and their turns."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from fedpriv.mechanisms import Upload
from fedpriv.records import Records
from fedpriv.threat.view import Setting, Sighting, View

_EPSILON = float(np.finfo(np.float32).eps)


def records_by_attacker(view: View) -> dict[int, Records]:
    """`view.own_records`, divided among the corrupt clients who hold them."""
    setting, own = view.setting, view.own_records
    if own is None:
        return {}
    attackers = setting.attackers
    ends = np.cumsum([setting.client_sizes[each] for each in attackers])
    rows = np.split(np.arange(len(own)), ends[:-1])
    return {client: own.take(each) for client, each in zip(attackers, rows, strict=True)}


def own_share(setting: Setting, attacker: int | None = None) -> float:
    """The weight that the server gives an attacker's upload, from public counts.

    By default it is the first attacker's.
    """
    client = min(setting.attackers, default=0) if attacker is None else attacker
    return _shares(setting, [client], _weights_but(setting, [client]))[client]


def shares(setting: Setting, present: Collection[int]) -> dict[int, float]:
    """The weight of each upload in a round's mean, where these are all the attackers in it."""
    return _shares(setting, present, _weights_but(setting, setting.attackers))


def honest_share(setting: Setting, present: Collection[int]) -> float:
    """The weight that is left in such a round. If none is, that of one honest client."""
    left = 1 - sum(shares(setting, present).values())
    if left > _EPSILON:
        return left
    honest = min(set(range(len(setting.client_sizes))) - set(setting.attackers))
    return own_share(setting, honest) or 1.0


def _shares(setting: Setting, present: Collection[int], others: list[float]) -> dict[int, float]:
    """Clients do not learn who else was sampled, so the rest count as `others` of usual weight."""
    aggregator = setting.aggregator
    own = {client: aggregator.weight(setting.client_sizes[client]) for client in present}
    cohort = round(setting.strategy.fraction * len(setting.client_sizes))
    rest = sum(others) / max(1, len(others)) * min(max(0, cohort - len(own)), len(others))
    divisor = aggregator.divisor(sum(own.values()) + rest)
    return {client: weight / divisor for client, weight in own.items()}


def _weights_but(setting: Setting, clients: Collection[int]) -> list[float]:
    left_out, sizes = set(clients), enumerate(setting.client_sizes)
    return [setting.aggregator.weight(size) for client, size in sizes if client not in left_out]


def honest_sum(setting: Setting, total: Sighting, known: Mapping[int, Upload]) -> Sighting | None:
    """A secure sum less the `known` uploads in it: the weighted mean of the others, if any.

    What is left of a single client is its upload.
    """
    theirs = [client for client in total.clients if client in known]
    honest = tuple(client for client in total.clients if client not in known)
    if not theirs or not honest:
        return None if theirs else total
    aggregator = setting.aggregator
    weights = {client: aggregator.weight(setting.client_sizes[client]) for client in total.clients}
    rest = total.vector.dense().astype(np.float64) * aggregator.divisor(sum(weights.values()))
    subtracted = np.zeros_like(rest)
    for client in theirs:
        known[client].add_to(rest, -weights[client])
        replace(known[client], values=np.abs(known[client].values)).add_to(
            subtracted, weights[client]
        )
    # The sum was rounded to float32 at each term. What that leaves behind is no upload.
    rest[np.abs(rest) <= _EPSILON * math.sqrt(len(total.clients) + 2) * subtracted] = 0
    rest /= sum(weights[client] for client in honest) or 1
    return replace(
        total,
        kind="upload" if len(honest) == 1 else "sum",
        clients=honest,
        vector=Upload.whole(rest.astype(np.float32)),
    )


def senders_between(
    setting: Setting, earlier: int | None, later: int | None
) -> tuple[int, ...] | None:
    """The honest clients whose uploads lie between two successive downloads by these attackers.

    None stands for the run's start and its end. The answer is None where cohorts or turns are
    drawn at random, since clients are not told the draw.
    """
    strategy, count = setting.strategy, len(setting.client_sizes)
    if strategy.fraction < 1 or strategy.dropout or strategy.schedule != "round_robin":
        return None
    if not setting.traits.takes_turns:
        return tuple(each for each in range(count) if each not in setting.attackers)
    first, end = 0 if earlier is None else earlier + 1, count if later is None else later
    return tuple(range(first, end)) if first <= end else (*range(first, count), *range(end))
