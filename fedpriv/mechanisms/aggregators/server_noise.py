"""Participant-level DP with noise at the server (McMahan et al. 2018)."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from fedpriv.accounting import Event, GaussianEvent
from fedpriv.mechanisms import gaussian
from fedpriv.mechanisms.aggregators.base import Aggregator, Announcement, Release, Sampling, State
from fedpriv.mechanisms.client_dp import clipped
from fedpriv.mechanisms.noise_levels import noise_multiplier_for
from fedpriv.mechanisms.upload import Upload
from fedpriv.scenario.schema import PrivacyConfig
from fedpriv.streams import Streams


@dataclass(frozen=True, kw_only=True)
class ServerNoise(Aggregator):
    """Gaussian noise on the sum of a Poisson sample of clipped, equally weighted uploads."""

    clip_norm: float
    noise_multiplier: float
    sample_rate: float
    expected_cohort: float

    poisson_sampling = True
    clips_uploads = True

    @classmethod
    def is_selected(cls, privacy: PrivacyConfig) -> bool:
        return privacy.server_adds_noise

    @classmethod
    def build(cls, privacy: PrivacyConfig, sampling: Sampling, **options: Any) -> Self:
        """A subclass in `privacy.aggregator` takes its clip norm and noise from the options."""
        fraction = sampling.fraction
        if privacy.client_dp and privacy.server_adds_noise:
            noise = noise_multiplier_for(privacy, "client_dp", fraction, sampling.rounds, 1.0)
            options = {"clip_norm": privacy.client_dp.clip_norm, "noise_multiplier": noise}
        return cls(
            secure=privacy.secure_aggregation,
            sample_rate=fraction,
            expected_cohort=fraction * sampling.clients,
            **options,
        )

    def prepare(
        self, upload: Upload, announced: Announcement, streams: Streams
    ) -> tuple[Upload, tuple[Event, ...]]:
        """An honest client clips too, so that it shows the server no more than is used."""
        return clipped(upload, self.clip_norm), ()

    def admit(self, upload: Upload, announced: Announcement) -> Upload:
        """This clip is the one that the proof rests on."""
        return clipped(upload, self.clip_norm)

    def weight(self, records: int) -> float:
        return 1

    def divisor(self, total_weight: float) -> float:
        """The real cohort's size is secret, so the expected size divides."""
        return self.expected_cohort

    def release(
        self, total: np.ndarray, total_weight: float, state: State, streams: Streams
    ) -> Release:
        return Release(*self.noised_mean(total, streams))

    def noised_mean(
        self, total: np.ndarray, streams: Streams
    ) -> tuple[np.ndarray, tuple[Event, ...]]:
        """Noise the sum of clipped uploads, and divide it by the expected cohort's size."""
        mean = np.array(total, dtype=np.float32)
        deviation = self.noise_multiplier * self.clip_norm
        gaussian.add_noise(torch.from_numpy(mean), deviation, streams.numpy("server noise"))
        mean /= self.expected_cohort
        return mean, self.planned_events()

    def planned_events(self) -> tuple[Event, ...]:
        return (
            GaussianEvent(
                mechanism="client_dp_server",
                noise_multiplier=self.noise_multiplier,
                sample_rate=self.sample_rate,
            ),
        )
