"""One trial run: a new strategy, driven as Flower drives it, on replies that are made up."""

import random
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal
from unittest.mock import patch

import numpy as np
import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.serverapp.strategy import Strategy

from fedpriv.errors import RunError, describe_error
from fedpriv.federation import wire
from fedpriv.federation.strategies.loading import construct
from fedpriv.federation.strategies.messages import Translator
from fedpriv.federation.strategies.sampling import Draw, Sampler, replaced
from fedpriv.federation.strategies.wrappers import held_by
from fedpriv.federation.transport.grids import CohortGrid
from fedpriv.models import Network
from fedpriv.scenario.schema import StrategyConfig
from fedpriv.streams import Streams

_OUTLIER_NORM = 300.0  # far above any clip norm or filter that real updates would meet
_STREAMS = Streams.from_seed(0).child("strategy trial")
_DEFAULT_RNG = np.random.default_rng


@dataclass(frozen=True, kw_only=True)
class Plan:
    weights: tuple[float, ...]
    """One for each node: the record count that it reports."""
    rounds: int
    first_replies: int
    later_replies: int
    """The most replies in the first round and in each later one, which keeps trials cheap."""
    seconds: float = float("inf")
    """Of CPU time, after which no round past the second is begun."""
    config: tuple[tuple[str, Any], ...] = ()
    whole_cohort: bool = False
    """See `Sampler`."""
    mean_only: bool = False
    """The strategy meets one node, whose reply is the mean of all nodes' replies."""
    other_draws: bool = False
    """Random generators give other numbers than in other trials."""
    metrics: tuple[str, ...] = ()
    """Keys that replies report beside the record count."""
    trend: int = 1
    """Whether those metrics rise or fall from round to round."""
    evaluation: Literal["skipped", "unanswered", "answered"] = "skipped"
    own_start: bool = False
    """The strategy's own `start` drives it."""


@dataclass(kw_only=True)
class Round:
    nodes: list[int] = field(default_factory=list)
    """Those that were sent a model."""
    draws: list[Draw] = field(default_factory=list)
    configs: list[dict[str, Any]] = field(default_factory=list)
    """The distinct ones."""
    sent: np.ndarray | None = None
    """The mean of the models that were sent."""


@dataclass(kw_only=True)
class Outcome:
    rounds: list[Round] = field(default_factory=list)
    model: np.ndarray | None = None
    """The last one that the strategy gave."""
    error: str | None = None
    """What ended the last of the rounds."""
    is_unsupported: bool = False
    """The error is ours: the strategy asked for something that fedpriv cannot do."""
    missing_metrics: list[str] = field(default_factory=list)
    missing_config: list[str] = field(default_factory=list)
    """Keys that the strategy looked up in vain."""
    asks_to_evaluate: bool = False


class Trial(CohortGrid):
    """The grid that the strategy is shown, and the loop that drives it."""

    def __init__(self, config: StrategyConfig, network: Network, start: np.ndarray, plan: Plan):
        super().__init__([0] if plan.mean_only else range(len(plan.weights)))
        self._config, self._plan, self._start = config, plan, start
        self._translator = Translator(config.title, network)
        self._outcome, self._step, self._looks = Outcome(), "start", self._looks_left

    def play(self, *, afresh: bool) -> Outcome:
        """With `afresh` the strategy's file is run again, so that its globals are new too."""
        with patch.object(np.random, "default_rng", _seeded_generator):
            return self._play(construct(self._config, _STREAMS, afresh=afresh))

    def _play(self, strategy: Strategy) -> Outcome:
        plan, outcome = self._plan, self._outcome
        sampler = Sampler(strategy, whole_cohort=plan.whole_cohort)
        with ExitStack() as stack:
            stack.enter_context(_noting_absent(MetricRecord, outcome.missing_metrics))
            stack.enter_context(_noting_absent(ConfigRecord, outcome.missing_config))
            # A loop that waits for nodes then meets the grid's limit at once.
            stack.enter_context(replaced([vars(time), *sampler.namespaces], time.sleep, _no_wait))
            stack.enter_context(replaced(sampler.namespaces, _DEFAULT_RNG, _seeded_generator))
            stack.enter_context(_STREAMS.as_global())
            try:
                (self._own_start if plan.own_start else self._loop)(strategy, sampler)
            except RunError as error:
                outcome.error, outcome.is_unsupported = str(error), True
            except (Exception, SystemExit) as error:
                outcome.error = (
                    f"{self._config.title}.{self._step} failed in round "
                    f"{max(1, len(outcome.rounds))} of a trial on made-up updates: "
                    f"{describe_error(error)}"
                )
        return outcome

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        if not self._plan.own_start:
            return super().send_and_receive(messages)
        listed = list(messages)
        if all(each.metadata.message_type == MessageType.EVALUATE for each in listed):
            self._reseed(-1 - len(self._outcome.rounds))
            return self._evaluations(listed)
        self._outcome.rounds.append(Round())
        if len(self._outcome.rounds) > self._plan.rounds:
            raise RunError("It trains more rounds than it is asked to.")
        return self._updates(listed)

    def _loop(self, strategy: Strategy, sampler: Sampler) -> None:
        plan, outcome, began = self._plan, self._outcome, time.process_time()
        config, evaluate_config = ConfigRecord(dict(plan.config)), ConfigRecord()
        model = self._start
        for number in range(1, plan.rounds + 1):
            if number > 2 and time.process_time() - began > plan.seconds:
                return
            outcome.rounds.append(Round())
            config[wire.ROUND], self._step = number, "configure_train"
            self._reseed(-number, differs=plan.other_draws and plan.whole_cohort)
            with sampler.installed() as outcome.rounds[-1].draws:
                arrays = self._translator.named(model)
                messages = list(strategy.configure_train(number, arrays, config, self))
            replies, self._step = self._updates(messages), "aggregate_train"
            self._reseed(number, differs=plan.other_draws)
            if plan.other_draws and number == 1:
                _advance_generators(strategy)
            result, _ = strategy.aggregate_train(number, replies)
            if result is not None:
                model = outcome.model = self._translator.flat(result)
            if plan.evaluation != "skipped":
                self._step = "configure_evaluate"
                with sampler.installed():
                    arrays = self._translator.named(model)
                    asked = list(strategy.configure_evaluate(number, arrays, evaluate_config, self))
                replies, self._step = self._evaluations(asked), "aggregate_evaluate"
                strategy.aggregate_evaluate(number, replies)

    def _own_start(self, strategy: Strategy, sampler: Sampler) -> None:
        plan, arrays = self._plan, self._translator.named(self._start)
        options = {"train_config": ConfigRecord(dict(plan.config))} if plan.config else {}
        self._reseed(-1)
        with sampler.installed():
            result = strategy.start(
                grid=self,
                initial_arrays=arrays,
                num_rounds=plan.rounds,
                **options,  # type: ignore[arg-type]
            )
        final = getattr(result, "arrays", None)
        self._outcome.model = self._translator.flat(final) if final else None

    def _reseed(self, label: int, differs: bool = False) -> None:
        """So that a step's draws do not depend on how many nodes the step before it sampled."""
        seed = int(_STREAMS.numpy(label, int(differs)).integers(1 << 31))
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)

    def _updates(self, messages: list[Message]) -> list[Message]:
        self._looks_left = self._looks
        messages.sort(key=lambda message: message.metadata.dst_node_id)
        plan, this, number = self._plan, self._outcome.rounds[-1], len(self._outcome.rounds)
        this.nodes = [message.metadata.dst_node_id for message in messages]
        if len(set(this.nodes) & set(self._nodes)) < len(this.nodes):
            raise RunError(
                f"In round {number} {self._config.title} addressed nodes {this.nodes[:10]}. It has "
                "to send one message each to some of the nodes that grid.get_node_ids() gives."
            )
        contents = self._translator.read(messages)
        for _, config in contents:
            if config not in this.configs:
                this.configs.append(config)
        most = plan.first_replies if number == 1 else plan.later_replies
        if contents:
            distinct = {id(model): model for model, _ in contents[:most]}
            this.sent = np.mean(list(distinct.values()), axis=0)
        replies = []
        for message, (model, _) in zip(messages[:most], contents, strict=False):
            node = message.metadata.dst_node_id
            if plan.mean_only:
                weights = plan.weights[:most]
                total = sum(w * self._update(number, each) for each, w in enumerate(weights))
                update, weight = np.asarray(total / sum(weights), dtype=np.float32), 1.0
            else:
                update, weight = self._update(number, node), plan.weights[node]
            arrays = self._translator.named(model + update)
            replies.append(self._reply(message, weight, arrays))
        if plan.own_start:
            self._reseed(number)
        return replies

    def _update(self, number: int, node: int) -> np.ndarray:
        """A direction that the nodes share in part, at lengths that differ. Every other round has
        an outlier, to which any robust rule responds."""
        size = len(self._start)
        own, shared = (
            _STREAMS.numpy("update", number, each).standard_normal(size, dtype=np.float32)
            for each in (node, -1)
        )
        replying = min(len(self._plan.weights), self._plan.later_replies)
        is_outlier = number % 2 and node == number // 2 % replying
        norm = _OUTLIER_NORM if is_outlier else 0.2 * (1 + (node + number) % 5)
        return (own + shared) * np.float32(norm / np.sqrt(2 * size))

    def _evaluations(self, messages: list[Message]) -> list[Message]:
        self._looks_left = self._looks
        self._outcome.asks_to_evaluate |= bool(messages)
        answered = messages if self._plan.evaluation == "answered" else []
        answered.sort(key=lambda message: message.metadata.dst_node_id)
        return [self._reply(message, 10, None) for message in answered[: self._plan.later_replies]]

    def _reply(self, message: Message, weight: float, arrays: ArrayRecord | None) -> Message:
        plan, node = self._plan, message.metadata.dst_node_id
        value = 0.5 + 0.3 * plan.trend * len(self._outcome.rounds) / plan.rounds + node % 4 / 25
        count = int(weight) if weight == int(weight) else weight
        metrics = MetricRecord({**dict.fromkeys(plan.metrics, value), wire.RECORD_COUNT: count})
        content = RecordDict({} if arrays is None else {wire.ARRAYS: arrays})
        content[wire.METRICS] = metrics
        return Message(content, reply_to=message)


def _seeded_generator(seed: Any = None) -> np.random.Generator:
    """Trials are compared, so they must repeat even if the strategy gives no seed."""
    return _DEFAULT_RNG(np.random.randint(1 << 31) if seed is None else seed)


def _no_wait(seconds: float) -> None:
    pass


def _advance_generators(strategy: Strategy) -> None:
    """Those that the strategy has seeded itself."""
    for each in held_by(strategy):
        if issubclass(type(each), np.random.Generator | np.random.RandomState | random.Random):
            each.random()
        elif type(each) is torch.Generator:
            torch.rand(1, generator=each, device=each.device)


@contextmanager
def _noting_absent(kind: Any, absent: list[str]) -> Iterator[None]:
    """Meanwhile, note each key that is looked up in vain in any record of this kind."""
    get, contains = kind.__getitem__, kind.__contains__

    def noting_contains(record: Any, key: Any) -> bool:
        found = contains(record, key)
        if not found and isinstance(key, str) and key not in absent:
            absent.append(key)
        return found

    def noting_get(record: Any, key: Any) -> Any:
        noting_contains(record, key)
        return get(record, key)

    with patch.multiple(kind, __getitem__=noting_get, __contains__=noting_contains):
        yield
