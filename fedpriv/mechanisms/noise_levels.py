"""The noise multiplier that a Gaussian mechanism's scenario keys ask for."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from fedpriv.accounting import AccountingError, noise_for_epsilon
from fedpriv.errors import InputError, suggestion
from fedpriv.scenario.schema import GaussianConfig, PrivacyConfig

_MOST_NAMES = 50

REPLACED = 2.0
"""The sensitivity, in clip norms, where one clipped vector may be replaced by another."""


def noise_multiplier_for(
    privacy: PrivacyConfig, key: str, rate: float, steps: int, sensitivity: float, client: int = 0
) -> float:
    """The multiplier under `privacy.KEY`, or the least that meets its target over these steps.

    Multipliers that are given by name must have been put `in_client_order`.
    """
    config: GaussianConfig = getattr(privacy, key)
    if config.target_epsilon is None:
        given = config.noise_multiplier
        assert not isinstance(given, dict)
        return given[client] if isinstance(given, list) else given or 0.0
    with naming_target(key):
        return noise_for_epsilon(
            config.target_epsilon,
            sample_rate=float(rate),
            steps=max(steps, 1),
            delta=privacy.delta,
            accountant=privacy.accountant,
            sensitivity=sensitivity,
        )


@contextmanager
def naming_target(key: str) -> Iterator[None]:
    """Report a target that no noise meets under its scenario key."""
    try:
        yield
    except AccountingError as error:
        raise InputError(f"privacy.{key}.target_epsilon: {error}") from error


def in_client_order(privacy: PrivacyConfig, names: Sequence[str]) -> PrivacyConfig:
    """The same, with any noise that is given for each client as a list in the clients' order."""

    def ordered(key: str, given: list[float] | dict[str, float]) -> list[float]:
        place, remedy = f"privacy.{key}.noise_multiplier", "Give one for each, or one for all."
        if isinstance(given, list):
            if len(given) != len(names):
                raise InputError(f"{place}: {len(given):,} for {len(names):,} clients. {remedy}")
            return given
        if unknown := sorted(set(given) - set(names)):
            hint = suggestion(unknown[0], names) if len(names) <= _MOST_NAMES else "Remove it."
            raise InputError(f"{place}: there is no client {unknown[0]!r}. {hint}")
        if missing := [name for name in names if name not in given]:
            raise InputError(f"{place}: the client {missing[0]!r} has none. {remedy}")
        return [given[name] for name in names]

    return _with_each_clients_noise(privacy, ordered)


def for_more_or_fewer(privacy: PrivacyConfig, names: Sequence[str], clients: int) -> PrivacyConfig:
    """For a copy of the federation that has another number of clients.

    Where clients are added, the first keep their own noise. All others get the largest.
    """

    def resized(key: str, given: Any) -> list[float]:
        kept = given if clients > len(given) else []
        return kept + [max(given)] * (clients - len(kept))

    return _with_each_clients_noise(in_client_order(privacy, names), resized)


def _with_each_clients_noise(
    privacy: PrivacyConfig, change: Callable[[str, Any], list[float]]
) -> PrivacyConfig:
    for key in ("dp_sgd", "client_dp"):
        config: GaussianConfig | None = getattr(privacy, key)
        if config and isinstance(config.noise_multiplier, list | dict):
            noise = change(key, config.noise_multiplier)
            config = config.model_copy(update={"noise_multiplier": noise})
            privacy = privacy.model_copy(update={key: config})
    return privacy
