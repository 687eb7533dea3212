"""DP-SGD's settings and its event (Abadi et al. 2016). `training/local.py` takes the steps."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

from fedpriv.accounting import Event, GaussianEvent, Spending, noise_for_persons
from fedpriv.mechanisms.noise_levels import REPLACED, naming_target, noise_multiplier_for
from fedpriv.scenario.schema import PrivacyConfig, TrainingConfig

# One more record adds one clipped gradient, but may turn a clipped batch mean into any other.
_SENSITIVITY = {"per_record": 1.0, "batch": REPLACED}


def sample_rate(training: TrainingConfig, records: int) -> float:
    """The chance that a DP-SGD step uses a given record, whether alone or with its person's."""
    return min(1.0, training.batch_size / max(records, 1))


@dataclass(frozen=True, kw_only=True)
class DpSgd:
    clip_norm: float
    noise_multiplier: float
    clipping: Literal["per_record", "batch"] = "per_record"
    unit: Literal["record", "person"] = "record"

    def event(self, rate: float, steps: int) -> Event:
        return GaussianEvent(
            mechanism="dp_sgd_person" if self.unit == "person" else "dp_sgd",
            noise_multiplier=self.noise_multiplier,
            sensitivity=_SENSITIVITY[self.clipping],
            sample_rate=rate,
            steps=steps,
        )


def plan_dp_sgd(
    training: TrainingConfig,
    privacy: PrivacyConfig,
    *,
    sizes: Sequence[int],
    rounds: Sequence[int],
    overlaps: Collection[tuple[int, ...]],
) -> list[DpSgd | None]:
    """The settings of each client, which has so many records and may train for so many rounds.

    Each of `overlaps` is a set of clients that may hold the same person.
    """
    if (config := privacy.dp_sgd) is None:
        return [None] * len(sizes)
    spendings = tuple(
        Spending(sample_rate(training, size), taken * training.steps_per_round(size))
        for size, taken in zip(sizes, rounds, strict=True)
    )
    noises: Sequence[float]
    if config.unit == "person" and config.target_epsilon is not None:
        with naming_target("dp_sgd"):
            noises = noise_for_persons(
                config.target_epsilon,
                spendings,
                frozenset(overlaps),
                delta=privacy.delta,
                accountant=privacy.accountant,
            )
    else:
        sensitivity = _SENSITIVITY[config.clipping]
        noises = [
            noise_multiplier_for(privacy, "dp_sgd", rate, steps, sensitivity, client)
            for client, (rate, steps) in enumerate(spendings)
        ]
    settings = partial(
        DpSgd, clip_norm=config.clip_norm, clipping=config.clipping, unit=config.unit
    )
    return [settings(noise_multiplier=noise) for noise in noises]
