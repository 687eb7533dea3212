"""Compare trials of a strategy, and so decide how to run it as Flower would, or refuse it."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from flwr.serverapp.strategy import FedAvg, Strategy

from fedpriv.environment import seconds_from
from fedpriv.federation.instructions import learning_rate_in
from fedpriv.federation.strategies import noise
from fedpriv.federation.strategies.base import UpdateStrategy
from fedpriv.federation.strategies.behaviour import Behaviour, ExaminedStrategy
from fedpriv.federation.strategies.loading import construct
from fedpriv.federation.strategies.trials.comparison import alike, identical, same_nodes
from fedpriv.federation.strategies.trials.config_keys import check_keys, scenarios_value
from fedpriv.federation.strategies.trials.isolation import StoppedError, can_fork, isolated
from fedpriv.federation.strategies.trials.refusal import refused
from fedpriv.federation.strategies.trials.trial import Outcome, Plan, Trial
from fedpriv.federation.strategies.wrappers import is_users, users_functions, with_wrapped
from fedpriv.mechanisms.aggregators import Aggregator
from fedpriv.models import Network
from fedpriv.scenario.schema import StrategyConfig, TrainingConfig
from fedpriv.streams import Streams

_MOST_ROUNDS = 100
_MOST_VALUES = 1 << 24  # in one round's replies, and in the models that a trial keeps
_MOST_REPLIES = 500  # in all of a trial's rounds after the first, but for the next limit
_FEW_REPLIES = 8  # a round has at least so many, if the cohort does
_CPU_SECONDS = 5.0
_TIME_LIMIT = "FEDPRIV_STRATEGY_SECONDS"
_FLOWERS_MINIMUM = 2  # the default of min_train_nodes and of min_available_nodes
_AUDIT = "or test your whole app with `fedpriv audit`"


@dataclass(frozen=True, kw_only=True, eq=False)
class Federation:
    """What a strategy is examined for. It holds no records."""

    network: Network
    initial: np.ndarray
    sizes: tuple[int, ...]
    rounds: int
    training: TrainingConfig
    aggregator: Aggregator


def examine(
    config: StrategyConfig, federation: Federation
) -> tuple[StrategyConfig, TrainingConfig]:
    """The scenario's settings, with those that the strategy makes in its own code.

    Raises RefusedStrategyError if it would not train here as it does under Flower.
    """
    strategy = construct(config, Streams.from_seed(0))
    if not isinstance(strategy, UpdateStrategy):
        return _Examination(config, strategy, federation).settings()
    if _has_own_start(strategy):
        raise refused(config, _start_is_not_called(config.title))
    return config, federation.training


class _Examination:
    def __init__(self, config: StrategyConfig, strategy: Strategy, federation: Federation) -> None:
        self._config, self._strategy, self._federation = config, strategy, federation
        self._title, self._clients = config.title, len(federation.sizes)
        self._hidden = federation.aggregator.hides_uploads_from_strategy
        self._has_users_code = bool(users_functions(strategy))
        self._cohort = max(1, round(config.fraction * self._clients))
        self._fraction, self._picks_clients = config.fraction, False
        self._warnings: list[str] = []
        affordable = _MOST_VALUES // federation.network.size
        rounds = min(federation.rounds, _MOST_ROUNDS, max(2, affordable // _FEW_REPLIES))
        if not self._has_users_code:  # Flower's own strategies treat every round alike
            rounds = min(rounds, 2)
        self._plan = Plan(
            weights=tuple(map(federation.aggregator.weight, federation.sizes)),
            rounds=rounds,
            first_replies=max(_FEW_REPLIES, affordable),
            later_replies=max(_FEW_REPLIES, min(affordable, _MOST_REPLIES) // max(1, rounds)),
            seconds=_CPU_SECONDS,
        )

    def settings(self) -> tuple[StrategyConfig, TrainingConfig]:
        on_all = self._try_on_all_clients()
        self._follow_sampling(on_all)
        self._plan = replace(
            self._plan,
            weights=self._plan.weights[: self._cohort],
            whole_cohort=not self._picks_clients,
            mean_only=self._hidden,
        )
        is_same = self._cohort == self._clients and not self._hidden and not on_all.error
        usual = self._checked(on_all if is_same else self._try())
        self._check_metrics(usual)
        self._check_start()
        configs = [config for each in usual.rounds for config in each.configs]
        self._warnings += check_keys(self._config, self._federation.training, configs)
        training, varies = self._follow_learning_rate(configs)
        defence, reason = self._defence(usual)
        behaviour = Behaviour(
            initial_config=self._plan.config,
            config_keys=tuple(sorted({key for config in configs for key in config})),
            picks_clients=self._picks_clients,
            varies_learning_rate=varies,
            needs_each_upload=self._needs_each_upload(),
            needs_evaluate_hooks=self._needs_evaluate_hooks(usual),
            defence=defence,
            defence_reason=reason,
            warnings=tuple(self._warnings),
        )
        values = {**dict(self._config), "fraction": self._fraction, "behaviour": behaviour}
        return ExaminedStrategy.model_construct(**values), training

    def _try(self, **changes: Any) -> Outcome:
        federation, seconds = self._federation, seconds_from(_TIME_LIMIT, default=120)
        plan = replace(self._plan, **changes)
        trial = Trial(self._config, federation.network, federation.initial, plan)
        fork = self._has_users_code and can_fork()
        try:
            play = partial(trial.play, afresh=self._has_users_code and not fork)
            return isolated(play, seconds, fork=fork)
        except StoppedError as stop:
            problem = "ended its process in a trial on made-up updates. Make it return a model."
            if stop.timed_out:
                problem = (
                    f"did not finish a trial on made-up updates in {seconds:g} s. If it waits for "
                    f"something, remove the wait; if it is only slow, raise {_TIME_LIMIT}."
                )
            raise refused(self._config, f"{self._title} {problem}") from None

    def _alike(self, one: Outcome, other: Outcome, nodes: bool = True) -> bool:
        return alike(one, other, self._federation.initial, nodes=nodes)

    def _try_on_all_clients(self) -> Outcome:
        """As under Flower. A strategy that expects the ServerApp to pass it a training setting in
        `train_config` is given the scenario's."""
        while True:
            outcome = self._try(whole_cohort=self._clients == 1)
            training = self._federation.training
            values = {key: scenarios_value(key, training) for key in outcome.missing_config[-1:]}
            new = [
                (k, v) for k, v in values.items() if v is not None and repr(k) in _error(outcome)
            ]
            if not new or new[0] in self._plan.config:
                return outcome
            self._plan = replace(self._plan, config=(*self._plan.config, *new))

    def _follow_sampling(self, on_all: Outcome) -> None:
        """Flower's own sampling of a fixed number becomes `strategy.fraction`. A strategy that
        chooses in any other way is left to do so."""
        title, clients, asked = self._title, self._clients, self._config.fraction
        needed = max((draw.needed for each in on_all.rounds for draw in each.draws), default=0)
        if needed > max(clients, _FLOWERS_MINIMUM):
            raise refused(
                self._config,
                f"{title} waits for {needed} nodes, which is more nodes than the {clients} of "
                "this federation. Lower its min_train_nodes and min_available_nodes.",
            )
        rounds = on_all.rounds[:-1] if on_all.error else on_all.rounds
        counts = {len(each.nodes) for each in rounds}
        if counts <= {clients}:
            self._warn_of_minimum()
            return
        count = max(counts)
        is_uniform = counts == {count} and all(
            [sorted(draw.nodes) for draw in each.draws] == [each.nodes] for each in rounds
        )
        if count and is_uniform and asked == 1:
            self._cohort, self._fraction = count, count / clients
            self._warnings.append(
                f"{title} samples {count} of the {clients} clients each round, so the run has "
                f"strategy.fraction {self._fraction:g}."
            )
        elif count and is_uniform and count != self._cohort:
            raise refused(
                self._config,
                f"{title} samples {count} of the {clients} clients each round (its fraction_train "
                f"or min_train_nodes), but strategy.fraction asks for {self._cohort}. "
                "Set only one of the two.",
            )
        elif not (count and is_uniform) and not self._repeats_the_fraction(counts):
            self._leave_the_choice_to_it()

    def _repeats_the_fraction(self, counts: set[int]) -> bool:
        """Whether its own code samples by a `fraction_train` that the scenario states as well."""
        if counts != {self._cohort}:
            return False
        whole = self._try(whole_cohort=True)
        return not whole.error and all(len(each.nodes) == self._clients for each in whole.rounds)

    def _leave_the_choice_to_it(self) -> None:
        if self._hidden:
            raise refused(
                self._config,
                f"{self._title} picks its own clients, which it cannot do where it is given only "
                "their mean, as under secure aggregation or noise at the server. Have it address "
                "every node, and set strategy.fraction.",
            )
        self._picks_clients = True
        self._warnings.append(
            f"{self._title} picks its own clients. The planned ε and any noise for a target ε "
            "count every round of the schedule, and an attack that finds nothing is inconclusive. "
            "To avoid both, have it address every node, and set strategy.fraction."
        )

    def _warn_of_minimum(self) -> None:
        averagers = [each for each in with_wrapped(self._strategy) if isinstance(each, FedAvg)]
        least = max((getattr(each, "min_train_nodes", 0) for each in averagers), default=0)
        if least > max(self._cohort, _FLOWERS_MINIMUM):
            self._warnings.append(
                f"{self._title} has min_train_nodes {least}, but strategy.fraction decides: "
                f"{self._cohort} of the {self._clients} clients train each round."
            )

    def _checked(self, usual: Outcome) -> Outcome:
        """`usual` is the trial that is like the run. Later ones repeat it, with one change."""
        is_complete = self._cohort <= self._plan.first_replies or self._hidden
        is_first = len(usual.rounds) <= 1
        if usual.error and (usual.is_unsupported or (is_first and is_complete)):
            raise refused(self._config, self._explained(usual))
        played = len(usual.rounds) - bool(usual.error)
        if usual.error:  # made-up updates, or the few of them, may be the cause
            key = next((k for k in usual.missing_config if repr(k) in usual.error), None)
            if key or any(repr(k) in usual.error for k in usual.missing_metrics):
                raise refused(self._config, self._explained(usual))
        self._plan = replace(self._plan, rounds=played, seconds=float("inf"))
        if usual.error:
            return self._try()
        is_whole_run = (
            played == self._federation.rounds and self._cohort <= self._plan.later_replies
        )
        is_settled = is_complete and (is_whole_run or not self._has_users_code)
        if played and usual.model is None and is_settled:
            seen = "the mean" if self._hidden else f"{len(usual.rounds[0].nodes)} uploads"
            raise refused(
                self._config,
                f"{self._title} returned no model from {seen} in any round of a trial. Check its "
                "options, fraction_train among them, against the number of clients.",
            )
        return usual

    def _explained(self, failed: Outcome) -> str:
        error = _error(failed)
        if failed.is_unsupported:
            return error
        if failed.missing_metrics and not self._with_metrics(failed)[0].error:
            return self._needs_metric(failed.missing_metrics[-1])
        if key := next((k for k in failed.missing_config if repr(k) in error), None):
            return (
                f"{self._title} reads {key!r} from its config, which under Flower the ServerApp "
                "passes to start(). Give it a first value in configure_train, with "
                f"config.setdefault, {_AUDIT}."
            )
        if self._hidden and not self._try(mean_only=False).error:
            return (
                f"{self._title} needs each client's upload, and is given only their mean under "
                f"secure aggregation or noise at the server. Use fedavg, or turn that off. {error}"
            )
        return (
            f"{error.rstrip('.')}. Each reply holds the model under 'arrays' and only "
            f"'num-examples' under 'metrics'. Make the strategy work with those, {_AUDIT}."
        )

    def _with_metrics(self, outcome: Outcome, **changes: Any) -> tuple[Outcome, tuple[str, ...]]:
        """A trial whose replies report each metric that the strategy looks for, and those keys."""
        keys: tuple[str, ...] = ()
        while (new := [k for k in outcome.missing_metrics if k not in keys]) and len(keys) < 20:
            keys += tuple(new)
            outcome = self._try(metrics=keys, **changes)
        return outcome, keys

    def _check_metrics(self, usual: Outcome) -> None:
        """A metric that is read with a default fails nowhere, but may change the training."""
        for trend in (1, -1) if usual.missing_metrics and self._is_repeatable(usual) else ():
            informed, keys = self._with_metrics(usual, trend=trend)
            if not informed.error and not self._alike(usual, informed):
                raise refused(self._config, self._needs_metric(*keys))

    def _needs_metric(self, *keys: str) -> str:
        return (
            f"{self._title} needs {' or '.join(map(repr, keys))} from the clients, which report "
            "only 'num-examples', since no guarantee would cover a loss or a score. Use a strategy "
            f"that does without, {_AUDIT}."
        )

    def _is_repeatable(self, usual: Outcome) -> bool:
        """One that draws from the operating system's randomness differs in any two trials."""
        return self._alike(usual, self._try())

    def _check_start(self) -> None:
        if not _has_own_start(self._strategy):
            return
        # Flower's loop evaluates too, and `_needs_evaluate_hooks` deals with what that changes.
        seen = self._try(evaluation="answered", own_start=True)
        for trend in (1, -1):
            own, keys = self._with_metrics(seen, evaluation="answered", own_start=True, trend=trend)
            flowers = self._try(evaluation="answered", metrics=keys, trend=trend)
            is_whole_run = self._plan.rounds == self._federation.rounds
            if own.error or not is_whole_run or not self._alike(flowers, own):
                raise refused(self._config, _start_is_not_called(self._title))
        self._warnings.append(
            f"{self._title}.start() is not called. In a trial it trained as Flower's own loop "
            "does, so only what else it does, such as logging, is left out."
        )

    def _follow_learning_rate(self, configs: list[dict[str, Any]]) -> tuple[TrainingConfig, bool]:
        """The attacks are told the first round's rate."""
        training = self._federation.training
        sent = map(learning_rate_in, configs)
        rates = [training.learning_rate if rate is None else rate for rate in sent]
        if set(rates) <= {training.learning_rate}:
            return training, False
        varies = len(set(rates)) > 1
        self._warnings.append(
            f"{self._title} sets the clients' learning rate to {rates[0]:g}"
            + (" at first, and varies it" if varies else "")
            + f"; training.learning_rate is {training.learning_rate:g}. The clients follow the "
            "strategy."
        )
        if any(learning_rate_in(config) is None for config in configs):
            return training, True  # the scenario's rate still applies to those turns
        return training.model_copy(update={"learning_rate": rates[0]}), varies

    def _defence(self, usual: Outcome) -> tuple[Any, str]:
        if reason := noise.describe_wrappers(self._strategy):
            self._warnings.append(reason)
            return "wrapper", reason
        if not self._has_users_code:
            return "none", ""
        other = self._try(other_draws=True)
        # A random choice of clients is no noise, and hides whether there is any.
        if identical(usual, other) or not same_nodes(usual, other):
            return "none", ""
        reason = (
            f"{self._title} is random: from the same updates it gives different models. If that "
            "is noise for privacy, no ε is credited, since fedpriv knows neither its size nor the "
            f"sensitivity. {noise.REMEDY}"
        )
        self._warnings.append(reason)
        return "own", reason

    def _needs_each_upload(self) -> bool:
        """Whether it would train otherwise on the single uploads than on their mean."""
        if not self._hidden or not self._has_users_code:
            return False
        aggregator, sizes = self._federation.aggregator, self._federation.sizes
        # Any clients may meet in a cohort, so the most unequal ones stand for them.
        count = self._clients if aggregator.poisson_sampling else self._cohort
        order = sorted(map(aggregator.weight, sizes))
        weights = tuple(order[i // 2 if i % 2 else -1 - i // 2] for i in range(count))
        mean, single = (self._try(weights=weights, mean_only=each) for each in (True, False))
        if single.error:  # it was written for the mean
            return False
        return not self._alike(single, mean, nodes=False)

    def _needs_evaluate_hooks(self, usual: Outcome) -> bool:
        """Clients are never asked to evaluate. Hooks that change the training all the same are
        called with no replies, as under Flower when none arrives."""
        if not any(map(_has_own_evaluation, with_wrapped(self._strategy))):
            return False
        answered = self._try(evaluation="answered")
        trials = [self._with_metrics(answered, evaluation="answered", trend=t)[0] for t in (1, -1)]
        differing = [each for each in trials if not each.error and not self._alike(usual, each)]
        if not differing or not self._is_repeatable(usual):
            # A wrapper's hooks usually just hand on, so only the innermost strategies count.
            innermost = (s for s in with_wrapped(self._strategy) if len(with_wrapped(s)) == 1)
            if answered.asks_to_evaluate and any(map(_has_own_evaluation, innermost)):
                self._warnings.append(
                    f"The evaluate hooks of {self._title} are not called: the model is tested on "
                    "the test split, and clients are never asked about their own records."
                )
            return False
        unanswered = self._try(evaluation="unanswered")
        if all(self._alike(unanswered, each) for each in trials):
            return True
        raise refused(
            self._config,
            f"{self._title} steers its training by the replies to configure_evaluate, but clients "
            "are never asked about their own records, since no guarantee would cover the answers. "
            f"Make its training independent of them, {_AUDIT}.",
        )


def _error(outcome: Outcome) -> str:
    return outcome.error or ""


def _has_own_start(strategy: Strategy) -> bool:
    return getattr(strategy.start, "__func__", None) is not Strategy.start


def _has_own_evaluation(strategy: Strategy) -> bool:
    names = ("configure_evaluate", "aggregate_evaluate", "evaluate_metrics_aggr_fn")
    return any(is_users(getattr(strategy, name, None)) for name in names)


def _start_is_not_called(title: str) -> str:
    return (
        f"{title} overrides start(), which fedpriv does not call: its own loop keeps the ledger "
        "and the checkpoints. Move what start() does to the training into configure_train and "
        f"aggregate_train, {_AUDIT}."
    )
