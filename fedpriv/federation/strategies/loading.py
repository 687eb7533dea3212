"""Build the scenario's strategy, and refuse the combinations that would break a proof."""

import inspect
from typing import Any

from flwr.serverapp import strategy as flower

from fedpriv.errors import InputError, suggestion
from fedpriv.federation.strategies.base import UpdateStrategy
from fedpriv.federation.strategies.flower import FlowerAdapter, quiet_flower
from fedpriv.federation.strategies.wrappers import CLIPS_AT_CLIENTS, with_wrapped
from fedpriv.mechanisms.aggregators import Aggregator, ServerNoise
from fedpriv.models import Network
from fedpriv.scenario.schema import StrategyConfig
from fedpriv.streams import Streams
from fedpriv.threat.traits import StrategyTraits, strategy_maker

_COHORT_OPTIONS = ("fraction_train", "min_train_nodes", "min_available_nodes")


def build_strategy(config: StrategyConfig, network: Network, streams: Streams) -> UpdateStrategy:
    make: Any = strategy_maker(config)
    native = isinstance(make, type) and issubclass(make, UpdateStrategy)
    _check_options(config, make)
    try:
        with streams.as_global("build"), quiet_flower():
            built = make(config, **config.options) if native else make(**config.options)
    except Exception as error:
        raise InputError(
            f"strategy.options: {config.title} could not be built from them "
            f"({type(error).__name__}: {error}). Check their names and values."
        ) from error
    if not isinstance(built, flower.Strategy):
        raise InputError(
            f"strategy: {config.title} gave a {type(built).__name__}. It has to give a "
            "flwr.serverapp.strategy.Strategy."
        )
    for each in with_wrapped(built):
        if isinstance(each, CLIPS_AT_CLIENTS):
            raise InputError(
                f"strategy: {type(each).__name__} leaves the clipping to a Flower mod, which "
                "fedpriv's clients do not run. Use privacy.client_dp, which the ledger accounts."
            )
    if isinstance(built, UpdateStrategy):
        return built
    return FlowerAdapter(config, built, network, streams)


def check_combination(
    config: StrategyConfig, traits: StrategyTraits, aggregator: Aggregator
) -> None:
    """Refuse a strategy that needs the single uploads where the aggregator hides them."""
    if not (traits.needs_each_upload and aggregator.hides_uploads_from_strategy):
        return
    cause, remedy = "the aggregator releases only the sum", "remove privacy.aggregator"
    if aggregator.secure:
        cause, remedy = "privacy.secure_aggregation hides all but the sum", "turn it off"
    elif isinstance(aggregator, ServerNoise):
        cause = "the proof for noise at the server covers only the noised sum"
        remedy = "set privacy.client_dp.noise_at to client"
    key = "strategy.factory" if config.factory else "strategy.name"
    raise InputError(
        f"{key}: {config.title} needs each client's upload, and {cause}. Use fedavg, or {remedy}."
    )


def _check_options(config: StrategyConfig, make: Any) -> None:
    parameters = inspect.signature(make).parameters
    open_ended = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    known = set(parameters) - {"config", *_COHORT_OPTIONS}
    for option in config.options:
        if option in _COHORT_OPTIONS:
            raise InputError(
                f"strategy.options.{option}: fedpriv chooses each cohort itself, so that the "
                "ledger knows it. Set strategy.fraction instead."
            )
        if option not in known and not open_ended:
            remedy = suggestion(option, known) if known else "It takes none."
            raise InputError(
                f"strategy.options.{option}: {config.title} has no such option. {remedy}"
            )
