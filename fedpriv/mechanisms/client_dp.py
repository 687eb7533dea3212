"""Participant-level DP: a client's whole update is clipped, and the client may noise it."""

from dataclasses import dataclass
from typing import Literal

import torch

from fedpriv.accounting import Event, GaussianEvent
from fedpriv.mechanisms import gaussian
from fedpriv.mechanisms.noise_levels import REPLACED
from fedpriv.mechanisms.upload import Upload
from fedpriv.streams import Streams


@dataclass(frozen=True, kw_only=True)
class ClientDp:
    clip_norm: float
    """Under adaptive clipping, that of the first round."""
    noise_multiplier: float
    noise_at: Literal["server", "client", "distributed"]

    def event(self) -> Event:
        """The event of noise at the client. The aggregator emits the others."""
        return GaussianEvent(
            mechanism="client_dp_client",
            noise_multiplier=self.noise_multiplier,
            sensitivity=REPLACED,
        )

    def noised(self, upload: Upload, streams: Streams) -> Upload:
        """Clip, and add the client's noise to every coordinate. `upload` may be overwritten."""
        deviation = self.noise_multiplier * self.clip_norm
        return clipped(upload, self.clip_norm).noised(deviation, streams.numpy("client noise"))


def clipped(upload: Upload, clip_norm: float) -> Upload:
    """The upload itself if its norm is within the bound, and otherwise a scaled copy."""
    norm = upload.norm()
    if norm <= clip_norm:
        return upload
    factor = float(gaussian.clip_factors(torch.tensor(norm, dtype=torch.float64), clip_norm))
    if factor == 1:
        return upload
    # Rounding to float32 may lengthen a vector; the margin keeps it within the bound.
    return upload.scaled(factor * (1 - 1e-6))
