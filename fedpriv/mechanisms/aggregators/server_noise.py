"""Participant-level DP with noise at the server (McMahan et al. 2018)."""

from dataclasses import dataclass

import numpy as np
import torch

from fedpriv.accounting import Event, GaussianEvent
from fedpriv.mechanisms import gaussian
from fedpriv.streams import Streams


@dataclass(frozen=True, kw_only=True)
class ServerNoise:
    clip_norm: float
    noise_multiplier: float
    sample_rate: float
    expected_cohort: float

    def noised_mean(
        self, total: np.ndarray, streams: Streams
    ) -> tuple[np.ndarray, tuple[Event, ...]]:
        """Noise the sum of clipped uploads. The real cohort's size is secret, so never divides."""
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
