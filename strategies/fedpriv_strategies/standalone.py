"""No federation: the baseline that a client has to beat for sharing to be worth it."""

from collections.abc import Iterable

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict

from fedpriv.federation import wire
from fedpriv.federation.clients import KEEP_MODEL
from fedpriv.federation.strategies import UpdateStrategy


class Standalone(UpdateStrategy):
    """Each client trains a model of its own, and nothing is sent either way."""

    shares_model = False

    def download(self, arrays: ArrayRecord, config: ConfigRecord) -> RecordDict:
        config[KEEP_MODEL] = True
        return RecordDict({wire.CONFIG: config})

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        return None, None
