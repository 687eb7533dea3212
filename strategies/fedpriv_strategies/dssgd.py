"""Distributed selective SGD (Shokri and Shmatikov, CCS 2015)."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict

from fedpriv.federation import wire
from fedpriv.federation.clients import KEEP_MODEL
from fedpriv.federation.strategies import UpdateStrategy
from fedpriv.mechanisms import Upload


@dataclass(eq=False)
class Dssgd(UpdateStrategy):
    """Clients take turns, and the server adds each upload to the model as it is."""

    decay: float = 0.8
    """What is left of each parameter's update count after a round."""
    concurrency: int = 10
    """For `async`: the most clients at work at once, each unaware of the others' uploads."""

    takes_turns = True
    adds_uploads = True
    needs_each_upload = True

    def __post_init__(self) -> None:
        if not 0 <= self.decay <= 1:
            raise ValueError("decay has to be from 0 to 1")
        if not isinstance(self.concurrency, int) or self.concurrency < 2:
            raise ValueError("concurrency has to be a whole number from 2")
        self._counts: np.ndarray | None = None
        self._counted_round = 0

    def turns(self, cohort: list[int], stream: np.random.Generator) -> list[list[int]]:
        if self.config.schedule == "round_robin":
            return [[client] for client in cohort]
        waiting = stream.permutation(cohort).tolist()
        if self.config.schedule == "random":
            return [[client] for client in waiting]
        ends = np.cumsum(stream.integers(1, self.concurrency, len(waiting), endpoint=True))
        return [turn.tolist() for turn in np.split(np.array(waiting), ends[ends < len(waiting)])]

    def download(self, arrays: ArrayRecord, config: ConfigRecord) -> RecordDict:
        if self.config.download_fraction == 1:
            return super().download(arrays, config)
        size = len(self._weights)
        if self._counts is None:
            self._counts = np.zeros(size, dtype=np.float32)
        count = max(1, int(self.config.download_fraction * size))
        cutoff = np.sort(self._counts)[size - count]
        chosen = self._counts > cutoff
        chosen[np.flatnonzero(self._counts == cutoff)[: count - np.count_nonzero(chosen)]] = True
        indices = np.flatnonzero(chosen).astype(np.int32)
        config[KEEP_MODEL] = True
        part = Upload(values=self._weights[indices], indices=indices, size=size)
        return super().download(wire.pack(part), config)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        weights = self._weights.copy()
        for reply in replies:
            upload = wire.vector_of(reply, len(weights))
            upload.add_to(weights, 1.0)
            self._count(upload, server_round)
        return wire.pack(weights), None

    def _count(self, upload: Upload, server_round: int) -> None:
        if self._counts is None:
            return
        self._counts *= self.decay ** (server_round - self._counted_round)
        self._counted_round = server_round
        self._counts[slice(None) if upload.indices is None else upload.indices] += (
            upload.values != 0
        )
