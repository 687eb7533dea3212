"""Put the sightings of several parties in the order in which they happened."""

import math
from collections.abc import Callable, Iterable
from functools import cache

from fedpriv.threat import Sighting

_WITHIN_A_TURN = ("download", "upload", "sum", "model")


def in_order(
    sightings: Iterable[Sighting], turns: Callable[[int], list[list[int]]]
) -> tuple[Sighting, ...]:
    """`turns` gives a round's groups of clients, in the order in which they trained."""

    @cache
    def turn_of(round_number: int) -> dict[int, int]:
        return {client: place for place, turn in enumerate(turns(round_number)) for client in turn}

    def time(sighting: Sighting) -> tuple[int, float, int]:
        turn = turn_of(sighting.round)[sighting.clients[0]] if sighting.clients else math.inf
        return sighting.round, turn, _WITHIN_A_TURN.index(sighting.kind)

    return tuple(sorted(sightings, key=time))
