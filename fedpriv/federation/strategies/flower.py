"""Run any Flower Strategy: it sees named arrays and whole models, as under Flower itself."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp import strategy as flower
from flwr.serverapp.strategy import Strategy

from fedpriv.accounting import Event, UnprotectedEvent
from fedpriv.errors import RunError
from fedpriv.federation import wire
from fedpriv.federation.strategies.base import UpdateStrategy
from fedpriv.federation.strategies.behaviour import behaviour_of
from fedpriv.federation.strategies.buffers import average_buffers
from fedpriv.federation.strategies.messages import Translator
from fedpriv.federation.strategies.sampling import Sampler
from fedpriv.federation.strategies.wrappers import CLIPS_AT_SERVER, with_wrapped
from fedpriv.federation.transport import summing
from fedpriv.federation.transport.grids import CohortGrid
from fedpriv.models import Network
from fedpriv.scenario.schema import StrategyConfig
from fedpriv.streams import Streams
from fedpriv.threat import StrategyTraits

_ROBUST_RULES = (flower.FedMedian, flower.FedTrimmedAvg, flower.MultiKrum, flower.Bulyan)
_PLAIN_MEANS = (flower.FedAvg, flower.FedProx)
_TRANSPORT_KEYS = (summing.SUM, summing.KEEP_UPLOAD)

_log = logging.getLogger(__name__)


class FlowerAdapter(UpdateStrategy):
    """Converts between our flat updates and the named, whole models that `inner` expects."""

    def __init__(
        self,
        config: StrategyConfig,
        inner: Strategy,
        network: Network,
        streams: Streams,
        *,
        warns: bool = True,
    ) -> None:
        super().__init__(config)
        self.inner, self._behaviour = inner, behaviour_of(config)
        self._size, self._streams = network.size, streams
        self._log_level = logging.WARNING if warns else logging.ERROR
        self._translator = Translator(config.title, network)
        self._sampler = Sampler(inner, whole_cohort=not self._behaviour.picks_clients)
        self._sent: dict[int, tuple[Message, np.ndarray]] = {}
        self._keys = set(self._behaviour.config_keys or ())
        self.kept: dict[str, Any] = {
            "train_config": ConfigRecord(dict(self._behaviour.initial_config)),
            "evaluate_config": ConfigRecord(),
            "gave_model": None,
        }
        """What lasts from round to round outside `inner`, as in Flower's `Strategy.start`."""
        if buffers := [slot.name for slot in network.slots[len(network.parameters) :]]:
            average_buffers(inner, buffers)

    @property
    def traits(self) -> StrategyTraits:
        """Flower's strategies declare nothing, so they are known by class and by trial runs."""
        behaviour, strategies = self._behaviour, with_wrapped(self.inner)
        declared = [StrategyTraits.of(each) for each in strategies]
        return StrategyTraits(
            holds_a_round=True,
            needs_each_upload=behaviour.needs_each_upload
            or any(each.needs_each_upload for each in declared)
            or any(isinstance(each, _ROBUST_RULES + CLIPS_AT_SERVER) for each in strategies),
            adds_uploads=declared[0].adds_uploads or type(self.inner) in _PLAIN_MEANS,
            is_defence=behaviour.defence in ("wrapper", "own"),
            picks_clients=behaviour.picks_clients,
            varies_learning_rate=behaviour.varies_learning_rate,
        )

    @property
    def events(self) -> tuple[Event, ...]:
        reason = self._behaviour.defence_reason
        return (UnprotectedEvent(reason=reason),) if reason else ()

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        self._start, self._nodes = wire.unpack_dense(arrays), list(grid.get_node_ids())
        named, kept = self._translator.named(self._start), self.kept["train_config"]
        kept.update(config)
        with self._calling("configure_train", server_round), self._sampler.installed():
            originals = list(self.inner.configure_train(server_round, named, kept, grid))
        contents: dict[int, RecordDict] = {}  # by identity: most strategies send one to all
        messages = []
        self._sent = {}
        for original, (model, sent) in zip(
            originals, self._translator.read(originals), strict=True
        ):
            if id(model) not in contents:
                contents[id(model)] = self._content(model, sent, server_round)
            node = original.metadata.dst_node_id
            messages.append(Message(contents[id(model)], node, MessageType.TRAIN))
            self._sent[node] = (original, wire.vector_of(messages[-1], self._size).values)
        return messages

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """As under Flower, the model stays as it is in a round for which `inner` gives none."""
        models = [self._as_model(reply) for reply in replies]
        self._sent = {}
        with self._calling("aggregate_train", server_round):
            arrays, metrics = self.inner.aggregate_train(server_round, models)
        self.kept["gave_model"] = bool(self.kept["gave_model"]) or arrays is not None
        weights = self._start if arrays is None else self._translator.flat(arrays)
        if self._behaviour.needs_evaluate_hooks:
            self._evaluate_with_no_client(server_round, weights)
        return wire.pack(weights), metrics

    def finish(self) -> None:
        if self.kept["gave_model"] is False:
            raise RunError(
                f"{self.config.title} returned no model in any round. Check its options against "
                "the number of clients."
            )

    def _evaluate_with_no_client(self, server_round: int, weights: np.ndarray) -> None:
        named, config = self._translator.named(weights), self.kept["evaluate_config"]
        with self._calling("configure_evaluate", server_round), self._sampler.installed():
            list(
                self.inner.configure_evaluate(server_round, named, config, CohortGrid(self._nodes))
            )
        with self._calling("aggregate_evaluate", server_round):
            self.inner.aggregate_evaluate(server_round, [])

    @contextmanager
    def _calling(self, method: str, server_round: int) -> Iterator[None]:
        try:
            with self._streams.as_global(method, server_round), quiet_flower(self._log_level):
                yield
        except (RunError, OSError):
            raise
        except Exception as error:
            raise RunError(
                f"{self.config.title}.{method} failed in round {server_round}: "
                f"{type(error).__name__}: {error}"
            ) from error

    def _content(self, model: np.ndarray, config: dict[str, Any], number: int) -> RecordDict:
        known = {*self._keys, *wire.LEARNING_RATE_KEYS, wire.PROXIMAL_MU, wire.ROUND}
        if self._behaviour.config_keys is not None and (new := sorted(config.keys() - known)):
            self._keys.update(new)
            _log.warning(
                "Warning: from round %d %s sends %s in its config, which the bundled clients "
                "ignore.",
                number,
                self.config.title,
                ", ".join(map(repr, new)),
            )
        sent = {key: value for key, value in config.items() if key not in _TRANSPORT_KEYS}
        return RecordDict({wire.ARRAYS: wire.pack(model), wire.CONFIG: ConfigRecord(sent)})

    def _as_model(self, reply: Message) -> Message:
        original, start = self._sent[reply.metadata.src_node_id]
        model = start.copy()
        wire.vector_of(reply, self._size).add_to(model, 1.0)
        content = {
            wire.ARRAYS: self._translator.named(model),
            wire.METRICS: reply.content[wire.METRICS],
        }
        return Message(RecordDict(content), reply_to=original)


@contextmanager
def quiet_flower(level: int = logging.WARNING) -> Iterator[None]:
    """Flower logs several lines a round; by default its warnings still show."""
    logger = logging.getLogger("flwr")
    before = logger.level
    logger.setLevel(level)
    try:
        yield
    finally:
        logger.setLevel(before)
