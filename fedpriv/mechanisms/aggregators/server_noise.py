"""Participant-level DP with noise at the server (McMahan et al. 2018)."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch

from fedpriv.accounting import Event, GaussianEvent
from fedpriv.mechanisms import gaussian
from fedpriv.mechanisms.aggregators.adaptive import MOST_COUNT
from fedpriv.mechanisms.aggregators.base import Announcement, Release, Sampling, State
from fedpriv.mechanisms.aggregators.clipped_sum import ClippedSum, clipping_options
from fedpriv.mechanisms.client_dp import clipped
from fedpriv.mechanisms.noise_levels import noise_multiplier_for
from fedpriv.mechanisms.upload import Upload
from fedpriv.scenario.schema import PrivacyConfig
from fedpriv.streams import Streams


@dataclass(frozen=True, kw_only=True)
class ServerNoise(ClippedSum):
    """Gaussian noise on the sum of a Poisson sample of clipped, equally weighted uploads."""

    sample_rate: float

    poisson_sampling = True
    clips_uploads = True

    @classmethod
    def is_selected(cls, privacy: PrivacyConfig) -> bool:
        return privacy.server_adds_noise

    @classmethod
    def build(cls, privacy: PrivacyConfig, sampling: Sampling, **options: Any) -> Self:
        """A subclass in `privacy.aggregator` takes its clip norm and noise from the options."""
        fraction = sampling.fraction
        cohort = fraction * sampling.clients
        if privacy.client_dp and privacy.server_adds_noise:
            noise = noise_multiplier_for(privacy, "client_dp", fraction, sampling.rounds, 1.0)
            options = clipping_options(privacy.client_dp, noise, cohort, sampling)
        options = {**options, "expected_cohort": cohort}
        return cls(secure=privacy.secure_aggregation, sample_rate=fraction, **options)

    def admit(self, upload: Upload, announced: Announcement) -> Upload:
        """This clip is the one that the proof rests on."""
        return clipped(upload, self.clip_norm_in(announced))

    def admit_count(self, count: float) -> float:
        return min(max(count, -MOST_COUNT), MOST_COUNT)

    def release(
        self, total: np.ndarray, total_weight: float, state: State, streams: Streams
    ) -> Release:
        if self.adaptive is None:
            return Release(*self.noised_mean(total, streams))
        clip_norm = self.clip_norm_in(self.announce(state))
        now = replace(self, clip_norm=clip_norm)
        return Release(*now.noised_mean(total, streams), state)

    def noised_mean(
        self, total: np.ndarray, streams: Streams
    ) -> tuple[np.ndarray, tuple[Event, ...]]:
        """Noise the sum of clipped uploads, and divide it by the expected cohort's size."""
        mean = np.array(total, dtype=np.float32)
        deviation = self.update_multiplier * self.clip_norm
        gaussian.add_noise(torch.from_numpy(mean), deviation, streams.numpy("server noise"))
        mean /= self.expected_cohort
        return mean, self.planned_events()

    def adapt(self, count: float, total_weight: float, state: State, streams: Streams) -> State:
        if self.adaptive is None:
            return state
        noise = gaussian.draw_noise(1, self.adaptive.count_noise, streams.numpy("count noise"))
        return self._adapted(state, count + float(noise[0]))

    def planned_events(self) -> tuple[Event, ...]:
        return (
            GaussianEvent(
                mechanism="client_dp_server",
                noise_multiplier=self.noise_multiplier,
                sample_rate=self.sample_rate,
            ),
        )
