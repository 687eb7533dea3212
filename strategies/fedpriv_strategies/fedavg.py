"""Federated averaging (McMahan et al., AISTATS 2017)."""

from collections.abc import Iterable

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord

from fedpriv.federation import wire
from fedpriv.federation.strategies import UpdateStrategy


class FedAvg(UpdateStrategy):
    """Adds the mean of the uploads, weighted by record count, summing them as they come."""

    adds_uploads = True
    needs_only_the_mean = True

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        total, records = np.zeros_like(self._weights), 0
        for reply in replies:
            wire.vector_of(reply, len(total)).add_to(total, wire.record_count(reply))
            records += wire.record_count(reply)
        return wire.pack(self._weights + total / np.float32(records)), None
