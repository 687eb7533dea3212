"""Run any Flower Strategy: it sees named arrays and whole models, as under Flower itself."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp import strategy as flower
from flwr.serverapp.strategy import FedAvg, Strategy

from fedpriv.errors import RunError
from fedpriv.federation import wire
from fedpriv.federation.strategies.base import UpdateStrategy
from fedpriv.federation.strategies.buffers import average_buffers
from fedpriv.federation.strategies.wrappers import CLIPS_AT_SERVER, with_wrapped
from fedpriv.models import Network
from fedpriv.scenario.schema import StrategyConfig
from fedpriv.streams import Streams
from fedpriv.threat import StrategyTraits

_ROBUST_RULES = (flower.FedMedian, flower.FedTrimmedAvg, flower.MultiKrum, flower.Bulyan)
_PLAIN_MEANS = (flower.FedAvg, flower.FedProx)


class FlowerAdapter(UpdateStrategy):
    """Converts between our flat updates and the named, whole models that `inner` expects."""

    def __init__(
        self, config: StrategyConfig, inner: Strategy, network: Network, streams: Streams
    ) -> None:
        super().__init__(config)
        self.inner = inner
        self._slots, self._size, self._streams = network.slots, network.size, streams
        self._sent: dict[int, tuple[Message, np.ndarray]] = {}
        for each in with_wrapped(inner):
            if isinstance(each, FedAvg):
                # The server has chosen the cohort already, and it may be a single node.
                each.fraction_train, each.min_train_nodes, each.min_available_nodes = 1.0, 1, 1
        if buffers := [slot.name for slot in network.slots[len(network.parameters) :]]:
            average_buffers(inner, buffers)

    @property
    def traits(self) -> StrategyTraits:
        """Flower's own strategies declare nothing, so they are known by their classes."""
        declared = StrategyTraits.of(self.inner)
        return StrategyTraits(
            holds_a_round=True,
            needs_each_upload=any(
                StrategyTraits.of(each).needs_each_upload
                or isinstance(each, _ROBUST_RULES + CLIPS_AT_SERVER)
                for each in with_wrapped(self.inner)
            ),
            adds_uploads=declared.adds_uploads or type(self.inner) in _PLAIN_MEANS,
        )

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        named = self._named(wire.unpack_dense(arrays))
        with self._calling("configure_train", server_round):
            originals = list(self.inner.configure_train(server_round, named, config, grid))
        converted: dict[int, RecordDict] = {}  # by identity: most strategies send one to all
        messages = []
        self._sent = {}
        for original in originals:
            if id(original.content) not in converted:
                converted[id(original.content)] = self._flat_content(original.content)
            node = original.metadata.dst_node_id
            message = Message(converted[id(original.content)], node, original.metadata.message_type)
            self._sent[node] = (original, wire.vector_of(message, self._size).values)
            messages.append(message)
        return messages

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        models = [self._as_model(reply) for reply in replies]
        self._sent = {}
        with self._calling("aggregate_train", server_round):
            arrays, metrics = self.inner.aggregate_train(server_round, models)
        if arrays is None:
            raise RunError(
                f"{self.config.title} returned no model from {len(models)} uploads in round "
                f"{server_round}. Check its options against the number of clients."
            )
        return wire.pack(self._flat(arrays)), metrics

    @contextmanager
    def _calling(self, method: str, server_round: int) -> Iterator[None]:
        try:
            with self._streams.as_global(method, server_round), quiet_flower():
                yield
        except (RunError, OSError):
            raise
        except Exception as error:
            raise RunError(
                f"{self.config.title}.{method} failed in round {server_round}: "
                f"{type(error).__name__}: {error}"
            ) from error

    def _flat_content(self, content: RecordDict) -> RecordDict:
        config = ConfigRecord()
        for record in content.config_records.values():
            config.update(record)
        arrays = next(iter(content.array_records.values()), ArrayRecord())
        return RecordDict({wire.ARRAYS: wire.pack(self._flat(arrays)), wire.CONFIG: config})

    def _as_model(self, reply: Message) -> Message:
        original, start = self._sent[reply.metadata.src_node_id]
        model = start.copy()
        wire.vector_of(reply, self._size).add_to(model, 1.0)
        content = {wire.ARRAYS: self._named(model), wire.METRICS: reply.content[wire.METRICS]}
        return Message(RecordDict(content), reply_to=original)

    def _named(self, vector: np.ndarray) -> ArrayRecord:
        parts = {s.name: vector[s.span].reshape(s.shape) for s in self._slots}
        return ArrayRecord({name: Array(part) for name, part in parts.items()})

    def _flat(self, arrays: ArrayRecord) -> np.ndarray:
        for slot in self._slots:
            if slot.name not in arrays or tuple(arrays[slot.name].shape) != tuple(slot.shape):
                raise RunError(
                    f"{self.config.title} gave no array {slot.name!r} of shape {slot.shape}. "
                    "It has to keep the names and shapes that it is given."
                )
        parts = [arrays[slot.name].numpy().ravel() for slot in self._slots]
        return np.concatenate(parts, dtype=np.float32)


@contextmanager
def quiet_flower() -> Iterator[None]:
    """Flower logs several lines a round; its warnings still show."""
    logger = logging.getLogger("flwr")
    before = logger.level
    logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        logger.setLevel(before)
