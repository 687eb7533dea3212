"""Where adaptive clipping adds far more noise than the scenario's own figures suggest."""

from collections.abc import Sequence

from fedpriv.mechanisms.aggregators import Aggregator, ClippedSum

_COSTLY_COUNT = 1.5  # the default count noise raises the updates' noise by at most 1.155
_RUNAWAY = 100


def count_warnings(aggregator: Aggregator) -> list[str]:
    """Tables show the booked multiplier, and a precise count leaves the updates a larger one."""
    if not isinstance(aggregator, ClippedSum) or aggregator.adaptive is None:
        return []
    booked, applied = aggregator.noise_multiplier, aggregator.update_multiplier
    if applied <= _COSTLY_COUNT * booked:
        return []
    return [
        f"privacy.client_dp.adaptive.count_noise: at {aggregator.adaptive.count_noise:g}, the "
        f"count costs so much that the updates get a noise multiplier of {applied:.3g}, not "
        f"{booked:.3g}. That lowers accuracy, and not ε. Raise it, or remove it."
    ]


def growth_warnings(aggregator: Aggregator, clip_norms: Sequence[float | None]) -> list[str]:
    """Noise can enlarge the updates, which raises the clip norm, and with it the noise."""
    if not isinstance(aggregator, ClippedSum):
        return []
    largest = max(filter(None, clip_norms), default=0.0)
    if largest < _RUNAWAY * aggregator.clip_norm:
        return []
    return [
        f"Adaptive clipping raised the clip norm from {aggregator.clip_norm:.3g} to as much as "
        f"{largest:.3g}, and the noise with it. Unless the start was far too low, the noise and "
        "the clip norm drove each other up. The ε holds, but accuracy suffers: use larger cohorts, "
        "a lower privacy.client_dp.adaptive.quantile or learning_rate, or a fixed clip norm."
    ]
