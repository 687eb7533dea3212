"""Participant-level DP against the server: each client in a secure sum adds a share of noise."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fedpriv.accounting import Event, NoiseShareEvent
from fedpriv.mechanisms import gaussian
from fedpriv.mechanisms.aggregators.base import Announcement, Release, Sampling, State
from fedpriv.mechanisms.aggregators.clipped_sum import ClippedSum, clipping_options
from fedpriv.mechanisms.noise_levels import noise_multiplier_for
from fedpriv.mechanisms.upload import Upload
from fedpriv.scenario.schema import PrivacyConfig
from fedpriv.streams import Streams

_CALLED_OFF = 0.01  # the share of rounds that dropout may cost, by default


@dataclass(frozen=True, kw_only=True)
class DistributedNoise(ClippedSum):
    """The sum of a whole cohort has the noise that a server would add. The server adds none, and
    cannot clip, since it has only the sum."""

    shares: int
    """The size of a whole cohort. Clients know it beforehand, and take no server's word for it."""
    threshold: int
    """The fewest uploads for which the secure sum gives a result."""

    @classmethod
    def is_selected(cls, privacy: PrivacyConfig) -> bool:
        return privacy.distributes_noise

    @classmethod
    def build(cls, privacy: PrivacyConfig, sampling: Sampling, **options: Any) -> Self:
        """A target is met for the least cohort, and for a participant, who knows its own share."""
        config, shares = privacy.client_dp, sampling.cohort
        if config is None or not privacy.distributes_noise:
            return super().build(privacy, sampling, **options)
        threshold = _threshold(shares, sampling.dropout, config.max_dropout)
        unknown = max(threshold - max(privacy.colluders, 1), 1)
        turns = sampling.most_turns() if config.target_epsilon else 1
        noise = noise_multiplier_for(privacy, "client_dp", 1.0, turns, math.sqrt(shares / unknown))
        return cls(
            secure=privacy.secure_aggregation,
            shares=shares,
            threshold=threshold,
            **clipping_options(config, noise, shares, sampling),
        )

    @property
    def least_cohort(self) -> int:
        return self.threshold

    def prepare(
        self, upload: Upload, announced: Announcement, streams: Streams
    ) -> tuple[Upload, tuple[Event, ...]]:
        bounded, _ = super().prepare(upload, announced, streams)
        share = 1 / math.sqrt(self.shares)
        deviation = share * self.update_multiplier * self.clip_norm_in(announced)
        # The noise is added in place, and a user's defence may still hold the values.
        noised = bounded.scaled(1.0).noised(deviation, streams.numpy("noise share"))
        if self.adaptive:
            rng = streams.numpy("count noise share")
            noise = gaussian.draw_noise(1, share * self.adaptive.count_noise, rng)
            noised = replace(noised, count=bounded.count + float(noise[0]))
        return noised, self.planned_client_events()

    def release(
        self, total: np.ndarray, total_weight: float, state: State, streams: Streams
    ) -> Release:
        return Release(total / np.float32(self.divisor(total_weight)), (), state)

    def adapt(self, count: float, total_weight: float, state: State, streams: Streams) -> State:
        return self._adapted(state, count) if self.adaptive and total_weight else state

    def planned_client_events(self) -> tuple[Event, ...]:
        # A server that announces a tiny clip norm to the others makes their shares tiny too.
        return (self._event(1 if self.adaptive else self.threshold),)

    def budgeted_events(self) -> tuple[Event, ...]:
        return (self._event(self.threshold),)

    def _event(self, assured: int) -> NoiseShareEvent:
        return NoiseShareEvent(
            noise_multiplier=self.noise_multiplier, shares=self.shares, assured=assured
        )


def _threshold(cohort: int, dropout: float, max_dropout: float | None) -> int:
    if max_dropout is not None:
        return max(cohort - math.floor(max_dropout * cohort + 1e-9), 1)
    if not dropout:
        return cohort
    from scipy.special import bdtr

    at_most = bdtr(np.arange(cohort), cohort, 1 - dropout)
    return max(int((at_most <= _CALLED_OFF).sum()), 1)
