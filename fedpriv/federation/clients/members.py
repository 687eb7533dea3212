"""All that a worker needs to play any client: the model, the records and each one's recipe."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from fedpriv.mechanisms import GradientCanaries, Recipe, Upload
from fedpriv.models import Network
from fedpriv.records import Records
from fedpriv.streams import Streams
from fedpriv.threat import Adversary

_TEST_RECORDS_PER_SHARD = 2500
_MOST_SHARDS = 16


@dataclass(frozen=True, kw_only=True, eq=False)
class Members:
    network: Network
    """Scratch space: each turn loads its own weights."""
    initial: np.ndarray
    records: Records
    rows: Sequence[np.ndarray]
    names: Sequence[str]
    recipes: Sequence[Recipe]
    test: Records
    streams: Streams
    adversaries: Mapping[int, Adversary] = field(default_factory=dict)
    adversary_streams: Streams | None = None
    gradient_canaries: Mapping[int, GradientCanaries] = field(default_factory=dict)
    fixed_updates: Mapping[int, Upload] = field(default_factory=dict)

    @cached_property
    def test_shards(self) -> list[Records]:
        """The test split in fixed parts, so that several workers can evaluate one model."""
        count = min(_MOST_SHARDS, -(-len(self.test) // _TEST_RECORDS_PER_SHARD))
        parts = zip(
            np.array_split(self.test.x, count), np.array_split(self.test.y, count), strict=True
        )
        return [Records(x, y) for x, y in parts]

    def work(self, client: int) -> int:
        """About how many records the client processes in a turn."""
        training, size = self.recipes[client].training, len(self.rows[client])
        return training.steps_per_round(size) * min(size, training.batch_size)
