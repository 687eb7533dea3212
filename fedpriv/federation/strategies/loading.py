"""Build the scenario's strategy, and refuse the combinations that would break a proof."""

import copy
import inspect
from typing import Any

from flwr.serverapp import strategy as flower

from fedpriv.errors import InputError, suggestion
from fedpriv.federation.strategies.base import UpdateStrategy
from fedpriv.federation.strategies.behaviour import behaviour_of
from fedpriv.federation.strategies.flower import FlowerAdapter, quiet_flower
from fedpriv.federation.strategies.messages import NO_CLIPPING_MOD
from fedpriv.federation.strategies.noise import bypass_wrappers, silence_wrappers
from fedpriv.federation.strategies.wrappers import CLIPS_AT_CLIENTS, with_wrapped
from fedpriv.mechanisms.aggregators import Aggregator, DistributedNoise, ServerNoise
from fedpriv.models import Network
from fedpriv.scenario.schema import StrategyConfig
from fedpriv.streams import Streams
from fedpriv.threat.traits import StrategyTraits, strategy_maker
from fedpriv.usercode import is_file, load_afresh

_COHORT_OPTIONS = ("fraction_train", "min_train_nodes", "min_available_nodes")


def build_strategy(
    config: StrategyConfig, network: Network, streams: Streams, *, noiseless: bool = False
) -> UpdateStrategy:
    """`noiseless` is for an attacker's copy: Flower's DP wrappers clip, but neither add noise nor
    warn that its cohort has another size."""
    built = construct(config, streams)
    if isinstance(built, UpdateStrategy):
        return built
    if behaviour_of(config).defence == "bypassed":
        bypass_wrappers(built)
    elif noiseless:
        silence_wrappers(built)
    return FlowerAdapter(config, built, network, streams, warns=not noiseless)


def construct(config: StrategyConfig, streams: Streams, *, afresh: bool = False) -> flower.Strategy:
    """The strategy as its own code builds it, sharing no state with one built before.

    With `afresh` its file is run again in any case, so that it shares no global variable either.
    """
    make: Any = strategy_maker(config)
    # A strategy that the file builds on import would reach a control already trained.
    holds_one = bool(config.factory and with_wrapped(make))
    has_file = is_file(config.factory or "")
    if has_file and (afresh or holds_one):
        make = load_afresh(str(config.factory))
    native = isinstance(make, type) and issubclass(make, UpdateStrategy)
    _check_options(config, make)
    try:
        with streams.as_global("build"), quiet_flower():
            built = make(config, **config.options) if native else make(**config.options)
            if holds_one and not has_file:
                built = copy.deepcopy(built)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"strategy.options: {config.title} could not be built from them "
            f"({type(error).__name__}: {error}). Check their names and values."
        ) from error
    if any(kind.__module__.startswith("flwr.server.") for kind in type(built).__mro__):
        raise InputError(
            f"strategy: {config.title} gave a {type(built).__name__} of Flower's legacy API, "
            "flwr.server.strategy. Use the class of that name in flwr.serverapp.strategy, or test "
            "your whole app with `fedpriv audit`."
        )
    if not isinstance(built, flower.Strategy):
        raise InputError(
            f"strategy: {config.title} gave a {type(built).__name__}. It has to give a "
            "flwr.serverapp.strategy.Strategy."
        )
    for each in with_wrapped(built):
        if isinstance(each, CLIPS_AT_CLIENTS):
            raise InputError(f"strategy: {type(each).__name__} {NO_CLIPPING_MOD}")
    return built


def check_combination(
    config: StrategyConfig, traits: StrategyTraits, aggregator: Aggregator
) -> None:
    """Refuse a strategy that needs the single uploads where the aggregator hides them."""
    if not (traits.needs_each_upload and aggregator.hides_uploads_from_strategy):
        return
    cause, remedy = "the aggregator releases only the sum", "remove privacy.aggregator"
    if isinstance(aggregator, DistributedNoise):
        cause = "distributed noise protects only the secure sum"
        remedy = "set privacy.client_dp.noise_at to client, without secure aggregation"
    elif aggregator.secure:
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
