"""The noise multiplier that a Gaussian mechanism's scenario keys ask for."""

from fedpriv.accounting import AccountingError, noise_for_epsilon
from fedpriv.errors import InputError
from fedpriv.scenario.schema import GaussianConfig, PrivacyConfig

REPLACED = 2.0
"""The sensitivity, in clip norms, where one clipped vector may be replaced by another."""


def noise_multiplier_for(
    privacy: PrivacyConfig, key: str, rate: float, steps: int, sensitivity: float
) -> float:
    """The multiplier under `privacy.KEY`, or the least that meets its target over these steps."""
    config: GaussianConfig = getattr(privacy, key)
    if config.target_epsilon is None:
        return config.noise_multiplier or 0.0
    try:
        return noise_for_epsilon(
            config.target_epsilon,
            sample_rate=float(rate),
            steps=max(steps, 1),
            delta=privacy.delta,
            accountant=privacy.accountant,
            sensitivity=sensitivity,
        )
    except AccountingError as error:
        raise InputError(f"privacy.{key}.target_epsilon: {error}") from error
