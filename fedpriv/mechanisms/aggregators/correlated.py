"""Participant-level DP without sampling: DP-FTRL with BLT matrices (McMahan et al. 2024)."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fedpriv.accounting import Blt, CorrelatedEvent, Event, fit_blt
from fedpriv.errors import InputError
from fedpriv.mechanisms import gaussian
from fedpriv.mechanisms.aggregators.base import Release, Sampling, State
from fedpriv.mechanisms.aggregators.clipped_sum import clipping_options
from fedpriv.mechanisms.aggregators.server_noise import ServerNoise
from fedpriv.mechanisms.noise_levels import noise_multiplier_for
from fedpriv.scenario.schema import CorrelatedConfig, PrivacyConfig
from fedpriv.streams import Streams


@dataclass(frozen=True, kw_only=True)
class CorrelatedNoise(ServerNoise):
    """Noise at the server, which later rounds partly take back. Its proof rests on the separation
    of a client's turns. With an empty `blt`, each round's noise is independent."""

    blt: Blt
    min_separation: int

    poisson_sampling = False

    @classmethod
    def applies(cls, privacy: PrivacyConfig, sampling: Sampling) -> bool:
        correlated = privacy.client_dp is not None and privacy.client_dp.correlated is not None
        return privacy.server_adds_noise and (correlated or sampling.min_separation is not None)

    @classmethod
    def build(cls, privacy: PrivacyConfig, sampling: Sampling, **options: Any) -> Self:
        """A subclass in `privacy.aggregator` takes its clip norm, noise and `blt` from options."""
        if sampling.min_separation is None:
            raise InputError(
                "privacy.client_dp.correlated: its proof needs the fewest rounds between a "
                "client's turns. Set strategy.min_separation; the most that these cohorts allow "
                f"is {sampling.largest_separation:,}."
            )
        rounds, separation, cohort = max(sampling.rounds, 1), sampling.separation, sampling.cohort
        if privacy.client_dp and privacy.server_adds_noise:
            blt = _blt(privacy.client_dp.correlated, rounds, separation)
            reach = blt.sensitivity(rounds, separation)
            noise = noise_multiplier_for(privacy, "client_dp", 1.0, 1, reach)
            options = {"blt": blt, **clipping_options(privacy.client_dp, noise, cohort, sampling)}
        options = {**options, "expected_cohort": cohort, "min_separation": separation}
        return cls(secure=privacy.secure_aggregation, sample_rate=1.0, **options)

    def release(
        self, total: np.ndarray, total_weight: float, state: State, streams: Streams
    ) -> Release:
        noise, state = self._draw("noise", len(total), self.update_multiplier, state, streams)
        # The buffers count in clip norms, so the noise still cancels when the clip norm moves.
        noise *= self.clip_norm_in(self.announce(state))
        noise += total
        mean = (noise / self.expected_cohort).astype(np.float32)
        return Release(mean, self.planned_events(), state)

    def adapt(self, count: float, total_weight: float, state: State, streams: Streams) -> State:
        if self.adaptive is None:
            return state
        noise, state = self._draw("count noise", 1, self.adaptive.count_noise, state, streams)
        return self._adapted(state, count + float(noise[0]))

    def planned_events(self) -> tuple[Event, ...]:
        event = CorrelatedEvent(
            noise_multiplier=self.noise_multiplier, min_separation=self.min_separation
        )
        return (replace(event, decay=self.blt.decay, scale=self.blt.scale),)

    def _draw(
        self, name: str, size: int, deviation: float, state: State, streams: Streams
    ) -> tuple[np.ndarray, State]:
        """This round's values of one stream of correlated noise, and the state that follows."""
        fresh = gaussian.draw_noise(size, deviation, streams.numpy(name))
        if not self.blt.decay:
            return fresh.astype(np.float64), state
        buffers = state[name] if name in state else np.zeros((len(self.blt.decay), size))
        noise, buffers = self.blt.correlate(fresh, buffers)
        return noise, {**state, name: buffers}


def _blt(config: CorrelatedConfig | None, rounds: int, separation: int) -> Blt:
    if config is None:
        return Blt()
    if config.decay is None or config.scale is None:
        return fit_blt(rounds, separation)
    return Blt(tuple(config.decay), tuple(config.scale))
