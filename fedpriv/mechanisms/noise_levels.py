"""The noise multiplier that a Gaussian mechanism's scenario keys ask for."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from fedpriv.accounting import AccountingError, noise_for_epsilon
from fedpriv.errors import InputError, suggestion
from fedpriv.scenario.schema import GaussianConfig, PrivacyConfig

REPLACED = 2.0
"""The sensitivity, in clip norms, where one clipped vector may be replaced by another."""


def noise_multiplier_for(
    privacy: PrivacyConfig, key: str, rate: float, steps: int, sensitivity: float, client: str = ""
) -> float:
    """The multiplier under `privacy.KEY`, or the least that meets its target over these steps."""
    config: GaussianConfig = getattr(privacy, key)
    if isinstance(config.noise_multiplier, dict):
        return config.noise_multiplier[client]
    if config.target_epsilon is None:
        return config.noise_multiplier or 0.0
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


def check_named_noise(privacy: PrivacyConfig, names: Sequence[str]) -> None:
    """Noise that is given by name must name every client, and no other."""
    known = set(names)
    for key, _, given in _named_noise(privacy):
        place = f"privacy.{key}.noise_multiplier"
        for name in (each for each in given if each not in known):
            raise InputError(
                f"{place}: there is no client {name!r}. {suggestion(name, names[:50])}"
            )
        for name in (each for each in names if each not in given):
            raise InputError(
                f"{place}: the client {name!r} has no multiplier. Give one for each client, or one "
                "number for all."
            )


def for_other_clients(
    privacy: PrivacyConfig, before: Sequence[str], after: Sequence[str]
) -> PrivacyConfig:
    """Noise that is given by name, for a copy of the federation with more or fewer clients.

    Where clients are added, the first keep their noise. All others get the largest.
    """
    for key, config, given in _named_noise(privacy):
        noise = dict.fromkeys(after, max(given.values()))
        if len(after) > len(before):
            noise |= {new: given[old] for old, new in zip(before, after, strict=False)}
        changed = config.model_copy(update={"noise_multiplier": noise})
        privacy = privacy.model_copy(update={key: changed})
    return privacy


def _named_noise(privacy: PrivacyConfig) -> list[tuple[str, GaussianConfig, dict[str, float]]]:
    configs = {"dp_sgd": privacy.dp_sgd, "client_dp": privacy.client_dp}
    return [
        (key, config, config.noise_multiplier)
        for key, config in configs.items()
        if config and isinstance(config.noise_multiplier, dict)
    ]
