"""Flower's wrappers that clip and add noise at the server: what they do, and switching them off."""

from functools import partial
from typing import Any

from flwr.serverapp import strategy as flower
from flwr.serverapp.strategy import Strategy

from fedpriv.federation.strategies.wrappers import CLIPS_AT_SERVER, with_wrapped

REMEDY = "For a guarantee, leave the noise out of the strategy and set privacy.client_dp."


def describe_wrappers(strategy: Strategy) -> str:
    """What each wrapper does and why it earns no guarantee; empty if there is none."""
    wrappers = _wrappers(strategy)
    return " ".join([*map(_describe, wrappers), REMEDY]) if wrappers else ""


def bypass_wrappers(strategy: Strategy) -> None:
    """Make each wrapper hand its work to the strategy inside it, with no clipping or noise."""
    for each in _wrappers(strategy):
        for method in ("configure_train", "aggregate_train"):
            setattr(each, method, partial(_call, each.strategy, method))


def silence_wrappers(strategy: Strategy) -> None:
    """Keep each wrapper's clipping, without its noise."""
    for each in _wrappers(strategy):
        each.noise_multiplier, each.clipped_count_stddev, each.accountant = 0.0, 0.0, None


def _call(strategy: Strategy, method: str, *arguments: Any, **named: Any) -> Any:
    """The method is looked up late, since `average_buffers` may replace it."""
    return getattr(strategy, method)(*arguments, **named)


def _wrappers(strategy: Strategy) -> list[Any]:
    return [each for each in with_wrapped(strategy) if isinstance(each, CLIPS_AT_SERVER)]


def _describe(wrapper: Any) -> str:
    is_adaptive = isinstance(wrapper, flower.DifferentialPrivacyServerSideAdaptiveClipping)
    norm, multiplier = wrapper.clipping_norm, wrapper.noise_multiplier
    clips = f"{type(wrapper).__name__} clips each update to norm {norm:g}"
    clips += " at first" if is_adaptive else ""
    if not multiplier:
        return f"{clips}, but its noise multiplier is 0, and clipping alone proves nothing."
    count = wrapper.num_sampled_clients
    text = (
        f"{clips} and adds Gaussian noise of standard deviation {multiplier * norm / count:.3g} "
        f"({multiplier:.3g} × the norm / {count}) to the new model, at the server, which sees the "
        "updates without it. No ε is credited: that noise suits an equally weighted mean of "
        f"exactly {count} updates, whereas the wrapper trusts the weights that clients report, "
        "however many reply, and whatever rule it wraps."
    )
    if is_adaptive:
        text += (
            " Its norm also moves away from the target quantile, since Flower counts the clipped "
            "updates in place of the unclipped."
        )
    return text
