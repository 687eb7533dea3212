"""Adaptive clipping: the clip norm follows a quantile of update norms (Andrew et al. 2021)."""

import math
from dataclasses import dataclass

from fedpriv.errors import InputError
from fedpriv.scenario.schema import AdaptiveConfig

MOST_COUNT = 0.5
"""A client counts +½ if its update is within the clip norm, and −½ if it is not."""

_CLIENTS_PER_DEVIATION = 20
_LOG_RANGE = math.log(1e15)  # a clip norm within e to ± this keeps its square within float32


@dataclass(frozen=True, kw_only=True)
class AdaptiveClipping:
    """The count is one more coordinate of the noised sum, and shares its noise multiplier."""

    quantile: float
    learning_rate: float
    count_noise: float
    """The deviation of the noise on the sum of the counts; σ_b in the paper."""
    update_multiplier: float
    """The noise multiplier that is left for the updates; z_Δ in the paper."""
    expected_counts: float
    """How many clients count in a round, on average."""

    @classmethod
    def plan(
        cls, config: AdaptiveConfig, noise_multiplier: float, cohort: float, dropout: float
    ) -> "AdaptiveClipping":
        """Split the noise, so that the updates and the count together cost `noise_multiplier`."""
        count_noise = config.count_noise
        if count_noise is None:
            # The floor keeps the count's cost to a quarter of the round's.
            count_noise = max(cohort / _CLIENTS_PER_DEVIATION, noise_multiplier)
        least = MOST_COUNT * noise_multiplier
        if noise_multiplier and count_noise <= least:
            raise InputError(
                f"privacy.client_dp.adaptive.count_noise: at {count_noise:g}, the count alone "
                f"would cost all that a noise multiplier of {noise_multiplier:g} allows. Raise it "
                f"above {least:g}, or remove it."
            )
        spent = (least / count_noise) ** 2 if noise_multiplier else 0.0
        return cls(
            quantile=config.quantile,
            learning_rate=config.learning_rate,
            count_noise=count_noise,
            update_multiplier=noise_multiplier / math.sqrt(1 - spent),
            expected_counts=cohort * (1 - dropout),
        )

    def count(self, norm: float, clip_norm: float) -> float:
        return MOST_COUNT if norm <= clip_norm else -MOST_COUNT

    def next_clip_norm(self, clip_norm: float, noised_count: float) -> float:
        unclipped = 0.5 + noised_count / self.expected_counts
        logarithm = math.log(clip_norm) - self.learning_rate * (unclipped - self.quantile)
        return math.exp(min(max(logarithm, -_LOG_RANGE), _LOG_RANGE))
