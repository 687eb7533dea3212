"""How a round's uploads become what the server releases."""

from fedpriv.errors import InputError, describe_error
from fedpriv.mechanisms.aggregators.base import Aggregator, Announcement, Release, Sampling, State
from fedpriv.mechanisms.aggregators.checks import check_cohorts, contradiction
from fedpriv.mechanisms.aggregators.clipped_sum import CLIP_NORM, ClippedSum
from fedpriv.mechanisms.aggregators.correlated import CorrelatedNoise
from fedpriv.mechanisms.aggregators.distributed import DistributedNoise
from fedpriv.mechanisms.aggregators.mean import Mean
from fedpriv.mechanisms.aggregators.server_noise import ServerNoise
from fedpriv.scenario.schema import PrivacyConfig
from fedpriv.usercode import load_subclass

AGGREGATORS: list[type[Aggregator]] = [CorrelatedNoise, ServerNoise, DistributedNoise]
"""The first that the scenario's keys select is used, and `Mean` if there is none."""


def build_aggregator(privacy: PrivacyConfig, sampling: Sampling) -> Aggregator:
    if (own := privacy.aggregator) is None:
        kind = next((each for each in AGGREGATORS if each.applies(privacy, sampling)), Mean)
        return kind.build(privacy, sampling)
    kind = load_subclass(Aggregator, own.factory, "privacy.aggregator.factory", {})
    try:
        built = kind.build(privacy, sampling, **own.options)
        fault = contradiction(built, privacy, sampling)
    except Exception as error:
        raise InputError(
            f"privacy.aggregator: {kind.__name__} could not be built ({describe_error(error)}). "
            "Check its options."
        ) from error
    if fault:
        raise InputError(f"privacy.aggregator: {kind.__name__} {fault}")
    return built


__all__ = [
    "AGGREGATORS",
    "CLIP_NORM",
    "Aggregator",
    "Announcement",
    "ClippedSum",
    "CorrelatedNoise",
    "DistributedNoise",
    "Mean",
    "Release",
    "Sampling",
    "ServerNoise",
    "State",
    "build_aggregator",
    "check_cohorts",
]
