"""How a round's uploads become what the server releases."""

from fedpriv.accounting import Event, GaussianEvent
from fedpriv.errors import InputError, describe_error
from fedpriv.mechanisms.aggregators.base import Aggregator, Announcement, Release, Sampling, State
from fedpriv.mechanisms.aggregators.mean import Mean
from fedpriv.mechanisms.aggregators.server_noise import ServerNoise
from fedpriv.scenario.schema import PrivacyConfig
from fedpriv.usercode import load_subclass

AGGREGATORS: list[type[Aggregator]] = [ServerNoise]
"""The first that the scenario's keys select is used, and `Mean` if there is none."""


def build_aggregator(privacy: PrivacyConfig, sampling: Sampling) -> Aggregator:
    if (own := privacy.aggregator) is None:
        kind = next((each for each in AGGREGATORS if each.is_selected(privacy)), Mean)
        return kind.build(privacy, sampling)
    kind = load_subclass(Aggregator, own.factory, "privacy.aggregator.factory", {})
    try:
        built = kind.build(privacy, sampling, **own.options)
        events = built.planned_events()
    except Exception as error:
        raise InputError(
            f"privacy.aggregator: {kind.__name__} could not be built ({describe_error(error)}). "
            "Check its options."
        ) from error
    if fault := _fault(built, events, privacy, sampling):
        raise InputError(f"privacy.aggregator: {kind.__name__} {fault}")
    return built


def _fault(
    aggregator: Aggregator, events: tuple[Event, ...], privacy: PrivacyConfig, sampling: Sampling
) -> str | None:
    """Where the aggregator's declarations contradict each other or the scenario."""
    rates = [event.sample_rate for event in events if isinstance(event, GaussianEvent)]
    if aggregator.secure != privacy.secure_aggregation:
        return "must take `secure` from privacy.secure_aggregation."
    if events and not aggregator.releases_once_a_round:
        return "books its releases, so no strategy may bypass them. Set releases_once_a_round."
    if rates and sampling.fraction < 1 and not aggregator.poisson_sampling:
        return "needs poisson_sampling: in a cohort of fixed size, one client displaces another."
    if rates and min(rates) < sampling.fraction:
        return f"books a sample rate below strategy.fraction, {sampling.fraction:g}. Raise it."
    return None


__all__ = [
    "AGGREGATORS",
    "Aggregator",
    "Announcement",
    "Mean",
    "Release",
    "Sampling",
    "ServerNoise",
    "State",
    "build_aggregator",
]
