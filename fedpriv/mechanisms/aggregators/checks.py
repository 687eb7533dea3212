"""Refuse cohorts that cannot be formed, and a user's aggregator that contradicts its own events.

Passing these proves nothing about the noise. An audit tests that.
"""

import numpy as np

from fedpriv.accounting import CorrelatedEvent, GaussianEvent, NoiseShareEvent
from fedpriv.errors import InputError
from fedpriv.mechanisms.aggregators.base import Aggregator, Sampling
from fedpriv.mechanisms.upload import Upload
from fedpriv.scenario.schema import PrivacyConfig

_SERVER_METHODS = ("announce", "admit", "weight", "divisor", "release", "adapt", "planned_events")
_RECORD_COUNTS = (1, 2, 100, 10**9)


def check_cohorts(privacy: PrivacyConfig, sampling: Sampling) -> None:
    """Raise InputError where the scenario asks more of its clients than their number allows."""
    cohort = sampling.asked_cohort
    if sampling.separation > sampling.largest_separation:
        raise InputError(
            f"strategy.min_separation: {sampling.separation:,} rounds in a row with cohorts of "
            f"{cohort:,} need {sampling.separation * cohort:,} different clients, and there are "
            f"{sampling.clients:,}. Lower it to {sampling.largest_separation:,}, or lower "
            "strategy.fraction."
        )
    if privacy.distributes_noise and privacy.colluders >= cohort:
        raise InputError(
            f"privacy.colluders: {privacy.colluders:,} leave no honest client in a cohort of "
            f"{cohort:,}. Lower it to {cohort - 1:,} or less, or raise strategy.fraction."
        )


def contradiction(aggregator: Aggregator, privacy: PrivacyConfig, sampling: Sampling) -> str | None:
    """The rest of a sentence about the aggregator, if it contradicts itself or the scenario."""
    if aggregator.secure != privacy.secure_aggregation:
        return "must take `secure` from privacy.secure_aggregation."
    if not aggregator.releases_once_a_round and any(map(aggregator.overrides, _SERVER_METHODS)):
        return (
            "changes the server's sum, which a strategy could bypass. Subclass Aggregator, and "
            "leave releases_once_a_round true."
        )
    if aggregator.poisson_sampling and sampling.min_separation is not None:
        return "needs Poisson samples, which keep no separation. Remove strategy.min_separation."
    return _unsound_shares(aggregator) or _unsound_release(aggregator, sampling)


def _unsound_shares(aggregator: Aggregator) -> str | None:
    """Why the clients' shares would not add up to the noise that the ledger books."""
    shares = [e for e in aggregator.planned_client_events() if isinstance(e, NoiseShareEvent)]
    if not shares:
        return None
    if len({aggregator.weight(records) for records in _RECORD_COUNTS}) > 1:
        return (
            "weighs uploads unequally, so the others' shares of the noise do not cover a large "
            "client. Give a constant `weight`."
        )
    if (assured := max(each.assured for each in shares)) > max(aggregator.least_cohort, 1):
        return (
            f"assures {assured:,} shares of the noise, but sums as few as "
            f"{aggregator.least_cohort:,}. Raise `least_cohort`, or lower `assured`."
        )
    return None


def _unsound_release(aggregator: Aggregator, sampling: Sampling) -> str | None:
    events = [each for each in aggregator.planned_events() if isinstance(each, GaussianEvent)]
    if not events:
        return None
    apart = max((e.min_separation for e in events if isinstance(e, CorrelatedEvent)), default=1)
    if min(apart, sampling.rounds) > sampling.separation:
        return (
            f"books a separation of {apart:,}, but the schedule keeps {sampling.separation:,}. "
            "Set strategy.min_separation to it."
        )
    if any(event.declaration.scope != "cohort" for event in events):
        return "releases a sum, so its events need the scope `cohort`, as `client_dp_server` has."
    if any("server" not in event.declaration.trusted for event in events):
        return (
            "adds its noise at the server, which sees what comes before it. Declare "
            "trusted=('server',)."
        )
    # Zeroing a client's updates leaves the cohorts as they are.
    unsampled = all(e.declaration.adjacency == "zero_out" and e.sample_rate == 1 for e in events)
    if sampling.fraction < 1 and not aggregator.poisson_sampling and not unsampled:
        return "needs poisson_sampling: in a cohort of fixed size, one client displaces another."
    if min(event.sample_rate for event in events) < sampling.fraction:
        return f"books a sample rate below strategy.fraction, {sampling.fraction:g}. Raise it."
    return _unbounded(aggregator)


def _unbounded(aggregator: Aggregator) -> str | None:
    """Why one client could move the release by more than a clip norm."""
    if not all(0 <= aggregator.weight(records) <= 1 for records in _RECORD_COUNTS):
        return "weighs an upload by more than 1, which its noise does not cover. Define `weight`."
    if len({aggregator.divisor(total) for total in (0.0, 1.0, 7.0, 1e6)}) > 1:
        return "divides by the cohort's size, which has to stay secret. Give a constant `divisor`."
    if aggregator.overrides("adapt") and aggregator.admit_count(1e15) != aggregator.admit_count(
        1e12
    ):
        return "adapts to a count that it does not bound. Define `admit_count`."
    announced = aggregator.announce({})
    large, larger = (
        np.linalg.norm(
            aggregator.admit(Upload.whole(np.full(64, value, np.float32)), announced).values
        )
        for value in (1e12, 1e15)
    )
    if not aggregator.clips_uploads or not larger <= 1.01 * large:
        return "adds noise, but does not bound an upload. Clip in `admit`, and set clips_uploads."
    return None
