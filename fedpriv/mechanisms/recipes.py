"""Each client's resolved plan: how it trains, and what it does to its update."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache

from fedpriv.accounting import Event, is_noisy
from fedpriv.errors import InputError
from fedpriv.mechanisms.aggregators import (
    Aggregator,
    ClippedSum,
    Sampling,
    ServerNoise,
    build_aggregator,
)
from fedpriv.mechanisms.client_dp import ClientDp
from fedpriv.mechanisms.defence import LoadedDefence
from fedpriv.mechanisms.dp_sgd import DpSgd, plan_dp_sgd, sample_rate
from fedpriv.mechanisms.noise_levels import REPLACED, in_client_order, noise_multiplier_for
from fedpriv.mechanisms.selective import select, selection_event
from fedpriv.mechanisms.transform import TRANSFORM_EVENT, Transform
from fedpriv.mechanisms.upload import Upload
from fedpriv.models import Loss, build_loss
from fedpriv.scenario.schema import PrivacyConfig, SelectiveConfig, TrainingConfig
from fedpriv.streams import Streams
from fedpriv.tasks import Task
from fedpriv.usercode import load_factory

_EXTREME = 1e30

UploadStep = Callable[[Upload, Streams], Upload]


@dataclass(frozen=True, kw_only=True, eq=False)
class Recipe:
    """How one client trains, and what it does to its update."""

    training: TrainingConfig
    loss: Loss
    dp_sgd: DpSgd | None = None
    selective: SelectiveConfig | None = None
    client_dp: ClientDp | None = None
    transform: Transform | None = None
    defence: LoadedDefence | None = None
    """It acts around local training, before the upload steps: see `training.defended`."""

    def upload_steps(self, parameters: int) -> list[tuple[UploadStep, Event]]:
        """The defences between the update and the upload, in order, each with its event.

        Noise at the client comes first, so that all later steps are post-processing.
        """
        steps: list[tuple[UploadStep, Event]] = []
        if self.client_dp and self.client_dp.noise_at == "client":
            steps.append((self.client_dp.noised, self.client_dp.event()))
        if config := self.selective:
            steps.append(
                (
                    lambda upload, streams: select(upload.dense(), config, streams),
                    selection_event(config, parameters),
                )
            )
        if self.transform:
            steps.append((self.transform.apply, TRANSFORM_EVENT))
        return steps

    def planned_events(self, records: int, parameters: int) -> tuple[Event, ...]:
        """What training, the defence and then the upload steps will emit in one round."""
        events = self.training_events(records)
        if self.defence:
            events = self.defence.events_after(events)
        return (*events, *(event for _, event in self.upload_steps(parameters)))

    def training_events(self, records: int) -> tuple[Event, ...]:
        """What `train_locally` will emit."""
        if self.dp_sgd is None:
            return ()
        steps = self.training.steps_per_round(records)
        return (self.dp_sgd.event(sample_rate(self.training, records), steps),)

    @property
    def adds_noise(self) -> bool:
        """Whether the client itself noises its training or its upload."""
        on_sum = self.client_dp
        if on_sum and on_sum.noise_at == "distributed" and on_sum.noise_multiplier:
            return True
        return any(map(is_noisy, (*self.training_events(1), *self.planned_events(1, 1))))

    @property
    def alters_update(self) -> bool:
        """Whether the upload, once decoded, may differ from the change that training made."""
        by_defence = self.defence and not self.defence.is_undone
        return bool(self.client_dp or by_defence or self.upload_steps(1))

    def without_noise(self) -> "Recipe":
        """The clipping and selection alone. The user's transform may be random, so it goes too, as
        do the `protect` and `decode` of a defence."""
        noisy_selection = self.selective and self.selective.epsilon_per_parameter
        return replace(
            self,
            dp_sgd=self.dp_sgd and replace(self.dp_sgd, noise_multiplier=0.0),
            client_dp=self.client_dp and replace(self.client_dp, noise_multiplier=0.0),
            selective=None if noisy_selection else self.selective,
            transform=None,
            defence=self.defence and self.defence.without_coding(),
        )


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
    task: Task | None = None,
    names: Sequence[str] | None = None,
    overlaps: Collection[tuple[int, ...]] | None = None,
    defence: LoadedDefence | None = None,
    aggregator: Aggregator | None = None,
) -> Recipes:
    """Resolve each `target_epsilon` into the noise that each client, or the server, needs.

    Each of `overlaps` is a set of clients that may hold the same person. By default all may.
    `defence` is the loaded `privacy.defence`, which depends on the model. Without the run's
    `aggregator`, one is built for cohorts that have no dropout and no separation.
    """
    privacy = in_client_order(privacy, names or [str(client) for client in range(len(sizes))])
    _check_magnitudes(training, privacy)
    loss = build_loss(training.loss, apart=privacy.dp_sgd is not None, task=task)
    transform = None
    if privacy.transform:
        factory = load_factory(privacy.transform.factory, "privacy.transform.factory")
        transform = Transform(factory, privacy.transform.options)
    on_sum = None
    if privacy.server_adds_noise or privacy.distributes_noise:
        built = aggregator or build_aggregator(privacy, Sampling(len(sizes), rounds, fraction))
        assert isinstance(built, ClippedSum)
        on_sum = built

    @cache
    def recipe(dp_sgd: DpSgd | None, client_dp: ClientDp | None) -> Recipe:
        return Recipe(
            training=training,
            loss=loss,
            dp_sgd=dp_sgd,
            selective=privacy.selective,
            client_dp=client_dp,
            transform=transform,
            defence=defence,
        )

    # A client that never takes part spends nothing; it is given the noise for one round.
    taken = [max(int(each), 1) for each in rounds_taken]
    dp_sgd = plan_dp_sgd(
        training,
        privacy,
        sizes=[int(size) for size in sizes],
        rounds=taken,
        overlaps=[tuple(range(len(sizes)))] if overlaps is None else overlaps,
    )
    client_dp = (_client_dp(privacy, client, each, on_sum) for client, each in enumerate(taken))
    server = on_sum if isinstance(on_sum, ServerNoise) else None
    return Recipes(tuple(map(recipe, dp_sgd, client_dp)), server)


def _check_magnitudes(training: TrainingConfig, privacy: PrivacyConfig) -> None:
    sections = {
        "training": training,
        "privacy.dp_sgd": privacy.dp_sgd,
        "privacy.client_dp": privacy.client_dp,
        "privacy.client_dp.adaptive": privacy.client_dp and privacy.client_dp.adaptive,
        "privacy.selective": privacy.selective,
    }
    for name, section in sections.items():
        for key, value in section or ():
            for each in value if isinstance(value, list) else [value]:
                if isinstance(each, float) and each and not 1 / _EXTREME <= each <= _EXTREME:
                    raise InputError(
                        f"{name}.{key}: {each:g} is beyond what training in float32 can compute "
                        f"with. Use a value from {1 / _EXTREME:g} to {_EXTREME:g}."
                    )


def _client_dp(
    privacy: PrivacyConfig, client: int, rounds: int, on_sum: ClippedSum | None
) -> ClientDp | None:
    if (config := privacy.client_dp) is None:
        return None
    noise = (
        on_sum.noise_multiplier
        if on_sum
        else noise_multiplier_for(privacy, "client_dp", 1, rounds, REPLACED, client)
    )
    return ClientDp(clip_norm=config.clip_norm, noise_multiplier=noise, noise_at=config.noise_at)
