"""DP-SGD's settings and its event (Abadi et al. 2016). `training/local.py` takes the steps."""

from dataclasses import dataclass
from typing import Literal

from fedpriv.accounting import Event, GaussianEvent
from fedpriv.mechanisms.noise_levels import REPLACED, noise_multiplier_for
from fedpriv.scenario.schema import PrivacyConfig, TrainingConfig

# One more record adds one clipped gradient, but may turn a clipped batch mean into any other.
_SENSITIVITY = {"per_record": 1.0, "batch": REPLACED}


def sample_rate(training: TrainingConfig, records: int) -> float:
    """The chance that a DP-SGD step uses a given record."""
    return min(1.0, training.batch_size / max(records, 1))


@dataclass(frozen=True, kw_only=True)
class DpSgd:
    clip_norm: float
    noise_multiplier: float
    clipping: Literal["per_record", "batch"] = "per_record"

    def event(self, rate: float, steps: int) -> Event:
        return GaussianEvent(
            mechanism="dp_sgd",
            noise_multiplier=self.noise_multiplier,
            sensitivity=_SENSITIVITY[self.clipping],
            sample_rate=rate,
            steps=steps,
        )


def plan_dp_sgd(
    training: TrainingConfig, privacy: PrivacyConfig, records: int, rounds: int
) -> DpSgd | None:
    """The settings of a client that has so many records and may train for so many rounds."""
    if (config := privacy.dp_sgd) is None:
        return None
    rate, steps = sample_rate(training, records), rounds * training.steps_per_round(records)
    noise = noise_multiplier_for(privacy, "dp_sgd", rate, steps, _SENSITIVITY[config.clipping])
    return DpSgd(clip_norm=config.clip_norm, noise_multiplier=noise, clipping=config.clipping)
