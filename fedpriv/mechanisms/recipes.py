"""Each client's resolved plan: how it trains, and what it does to its update."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal

from fedpriv.accounting import AccountingError, Event, GaussianEvent, noise_for_epsilon
from fedpriv.errors import InputError
from fedpriv.mechanisms.aggregators.server_noise import ServerNoise
from fedpriv.mechanisms.selective import selection_event
from fedpriv.mechanisms.transform import TRANSFORM_EVENT, Transform
from fedpriv.models import Loss, build_loss
from fedpriv.scenario.schema import GaussianConfig, PrivacyConfig, SelectiveConfig, TrainingConfig
from fedpriv.usercode import load_factory

# In clip norms: two clipped vectors, as opposed to one and none, can lie this far apart.
_REPLACED = 2.0
_SENSITIVITY = {"per_record": 1.0, "batch": _REPLACED}
_EXTREME = 1e30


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


@dataclass(frozen=True, kw_only=True)
class ClientDp:
    clip_norm: float
    noise_multiplier: float
    noise_at: Literal["server", "client"]

    def event(self) -> Event:
        """The event of noise at the client. `ServerNoise` emits the server's."""
        return GaussianEvent(
            mechanism="client_dp_client",
            noise_multiplier=self.noise_multiplier,
            sensitivity=_REPLACED,
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class Recipe:
    training: TrainingConfig
    loss: Loss
    dp_sgd: DpSgd | None = None
    selective: SelectiveConfig | None = None
    client_dp: ClientDp | None = None
    transform: Transform | None = None

    def planned_events(self, records: int, parameters: int) -> tuple[Event, ...]:
        """What `train_locally` and then `protect` will emit in one round."""
        events = []
        if self.dp_sgd:
            steps = self.training.steps_per_round(records)
            events.append(self.dp_sgd.event(sample_rate(self.training, records), steps))
        if self.client_dp and self.client_dp.noise_at == "client":
            events.append(self.client_dp.event())
        if self.selective:
            events.append(selection_event(self.selective, parameters))
        if self.transform:
            events.append(TRANSFORM_EVENT)
        return tuple(events)


@dataclass(frozen=True)
class Recipes:
    clients: tuple[Recipe, ...]
    server: ServerNoise | None


def plan_recipes(
    training: TrainingConfig,
    privacy: PrivacyConfig,
    *,
    sizes: Sequence[int],
    rounds_taken: Sequence[int],
    rounds: int,
    fraction: float,
) -> Recipes:
    """Resolve each `target_epsilon` into the noise that each client, or the server, needs."""
    _check_magnitudes(training, privacy)
    loss = build_loss(training.loss, apart=privacy.dp_sgd is not None)
    transform = None
    if privacy.transform:
        factory = load_factory(privacy.transform.factory, "privacy.transform.factory")
        transform = Transform(factory, privacy.transform.options)
    server = None
    if privacy.client_dp and privacy.server_adds_noise:
        server = ServerNoise(
            clip_norm=privacy.client_dp.clip_norm,
            noise_multiplier=_noise(privacy, "client_dp", fraction, rounds, 1.0),
            sample_rate=fraction,
            expected_cohort=fraction * len(sizes),
        )

    @cache
    def recipe(dp_sgd: DpSgd | None, client_dp: ClientDp | None) -> Recipe:
        return Recipe(
            training=training,
            loss=loss,
            dp_sgd=dp_sgd,
            selective=privacy.selective,
            client_dp=client_dp,
            transform=transform,
        )

    @cache
    def resolve(records: int, taken: int) -> Recipe:
        return recipe(
            _dp_sgd(training, privacy, records, taken), _client_dp(privacy, taken, server)
        )

    pairs = zip(sizes, rounds_taken, strict=True)
    # A client that never takes part spends nothing; it is given the noise for one round.
    return Recipes(tuple(resolve(int(size), max(int(taken), 1)) for size, taken in pairs), server)


def _check_magnitudes(training: TrainingConfig, privacy: PrivacyConfig) -> None:
    sections = {
        "training": training,
        "privacy.dp_sgd": privacy.dp_sgd,
        "privacy.client_dp": privacy.client_dp,
        "privacy.selective": privacy.selective,
    }
    for name, section in sections.items():
        for key, value in section or ():
            if isinstance(value, float) and value and not 1 / _EXTREME <= value <= _EXTREME:
                raise InputError(
                    f"{name}.{key}: {value:g} is beyond what training in float32 can compute "
                    f"with. Use a value from {1 / _EXTREME:g} to {_EXTREME:g}."
                )


def _dp_sgd(
    training: TrainingConfig, privacy: PrivacyConfig, records: int, rounds: int
) -> DpSgd | None:
    if (config := privacy.dp_sgd) is None:
        return None
    rate, steps = sample_rate(training, records), rounds * training.steps_per_round(records)
    noise = _noise(privacy, "dp_sgd", rate, steps, _SENSITIVITY[config.clipping])
    return DpSgd(clip_norm=config.clip_norm, noise_multiplier=noise, clipping=config.clipping)


def _client_dp(privacy: PrivacyConfig, rounds: int, server: ServerNoise | None) -> ClientDp | None:
    if (config := privacy.client_dp) is None:
        return None
    noise = (
        server.noise_multiplier if server else _noise(privacy, "client_dp", 1, rounds, _REPLACED)
    )
    return ClientDp(clip_norm=config.clip_norm, noise_multiplier=noise, noise_at=config.noise_at)


def _noise(privacy: PrivacyConfig, key: str, rate: float, steps: int, sensitivity: float) -> float:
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
