"""The keys of the defences."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from fedpriv.scenario.keys.base import (
    Accountant,
    BelowOne,
    Count,
    Factory,
    Fraction,
    Index,
    NonNegative,
    Positive,
    Section,
)


class GaussianConfig(Section):
    """The keys that both Gaussian mechanisms have."""

    clip_norm: Positive = 1.0
    """The bound on the L2 norm of one contribution."""
    noise_multiplier: NonNegative | list[NonNegative] | dict[str, NonNegative] | None = None
    """The noise's deviation, as a multiple of `clip_norm`: one number, or one for each client, in
    order or by name, as `fedpriv calibrate` gives."""
    target_epsilon: Positive | None = None
    """The ε to meet over the whole run, in place of `noise_multiplier`."""

    @field_validator("noise_multiplier", mode="before")
    @classmethod
    def _numbers_as_names(cls, value: Any) -> Any:
        """Clients without names go by their numbers."""
        if not isinstance(value, dict):
            return value
        return {str(key) if type(key) is int else key: each for key, each in value.items()}

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._one_of("noise_multiplier", "target_epsilon")
        if self.noise_multiplier is not None and not self.multipliers:
            raise ValueError("noise_multiplier is empty. Give one number, or one for each client")
        return self

    @property
    def multipliers(self) -> list[float]:
        """All that `noise_multiplier` gives."""
        given = self.noise_multiplier
        if isinstance(given, dict):
            return list(given.values())
        return given if isinstance(given, list) else [] if given is None else [given]


class DpSgdConfig(GaussianConfig):
    """DP for a record or a person: each client clips and noises every step."""

    unit: Literal["record", "person"] = "record"
    """What is sampled and clipped, and whom `target_epsilon` is for. `person` needs `data.person`,
    and meets the target for the person who is worst off across all clients."""
    clipping: Literal["per_record", "batch"] = "per_record"
    """Clip each unit's gradient, or the batch's mean gradient."""

    @model_validator(mode="after")
    def _check_unit(self) -> Self:
        if self.unit == "person" and self.clipping == "batch":
            raise ValueError(
                "unit: person clips each person's gradient, and clipping: batch does not. Keep one"
            )
        return self


_BltValues = Annotated[
    list[Annotated[float, Field(ge=0, le=1)]], Field(min_length=1, max_length=16)
]


class CorrelatedConfig(Section):
    """Noise at the server that later rounds partly take back (DP-FTRL with a BLT). Write `true`
    to have the coefficients fitted to the run. It needs `strategy.min_separation`."""

    decay: _BltValues | None = None
    """For each of the BLT's buffers, the share that it keeps from round to round."""
    scale: _BltValues | None = None
    """For each buffer, the share that is taken off the next noise. They add up to at most 1."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.decay or ()) != len(self.scale or ()):
            raise ValueError(
                "decay and scale need one value each for every buffer. Give lists of equal "
                "length, or write correlated: true to have them fitted"
            )
        if (total := math.fsum(self.scale or ())) > 1:
            raise ValueError(
                f"scale adds up to {total:g}, so the matrix's coefficients would rise, and its "
                "sensitivity is proved only where they do not. Keep the sum to at most 1"
            )
        return self


class AdaptiveConfig(Section):
    """The clip norm starts at `clip_norm`, and follows a quantile of the updates' norms. Write
    `true` for the defaults. `noise_multiplier` then pays for the count of clipped updates too."""

    quantile: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """The share of the updates that should be left unclipped."""
    learning_rate: Annotated[float, Field(gt=0, le=10)] = 0.2
    """How far the clip norm's logarithm moves in a round, for each unit of error in that share."""
    count_noise: NonNegative | None = None
    """The deviation of the noise on the count. It has to exceed half the noise multiplier. By
    default a twentieth of the cohort, or the noise multiplier if that is more."""


def _switch(value: Any) -> Any:
    """`true` stands for a section's defaults, and `false` for no section."""
    return {} if value is True else None if value is False else value


class ClientDpConfig(GaussianConfig):
    """Participant-level DP: each client's whole update is clipped, and noise is added."""

    noise_at: Literal["server", "client", "distributed"] = "server"
    """Who adds the noise. Noise at the server gives no guarantee against the server. With
    `distributed`, each client adds a share of it, under `secure_aggregation`."""
    max_dropout: BelowOne | None = None
    """For `distributed`: the largest share of a cohort that may be missing. The secure sum gives
    nothing for a shorter round. By default, enough for 99% of rounds at `strategy.dropout`."""
    correlated: Annotated[
        CorrelatedConfig | None,
        BeforeValidator(_switch, json_schema_input_type=CorrelatedConfig | bool | None),
    ] = None
    adaptive: Annotated[
        AdaptiveConfig | None,
        BeforeValidator(_switch, json_schema_input_type=AdaptiveConfig | bool | None),
    ] = None

    @model_validator(mode="after")
    def _check_noise(self) -> Self:
        if self.noise_at != "client" and isinstance(self.noise_multiplier, list | dict):
            adds = "the server adds" if self.noise_at == "server" else "the shares add up to"
            raise ValueError(
                f"{adds} one draw of noise for all clients. Give one noise_multiplier, "
                "or set noise_at: client"
            )
        self._only_with(self.noise_at == "distributed", "noise_at: distributed", "max_dropout")
        if self.correlated and self.noise_at != "server":
            raise ValueError(
                "correlated noise has a proof only where one party keeps the noise of earlier "
                "rounds. Set noise_at: server, or remove correlated"
            )
        if self.adaptive and self.noise_at == "client":
            raise ValueError(
                "adaptive clipping has a proof only where its count is noised as a sum. Set "
                "noise_at to server or distributed, or remove adaptive"
            )
        return self


class SelectiveConfig(Section):
    """Selective sharing: each client uploads part of its update."""

    upload_fraction: Fraction
    """The largest share of the parameters in one upload."""
    select: Literal["largest", "random", "threshold", "sparse_vector"] = "largest"
    """How coordinates are picked. Only `sparse_vector` gives a guarantee."""
    bound: Positive | None = None
    """Clamp each value to ± this. `sparse_vector` needs one, and takes 0.001 by default."""
    threshold: NonNegative | None = None
    """For `threshold` and `sparse_vector`: the least size worth uploading; 0.0001 by default."""
    epsilon_per_parameter: Positive | None = None
    """For `sparse_vector`. One upload costs this times the number of values it may hold."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        private = self.select == "sparse_vector"
        self._only_with(private, "select: sparse_vector", "epsilon_per_parameter")
        thresholded = private or self.select == "threshold"
        self._only_with(thresholded, "select: threshold or sparse_vector", "threshold")
        if private:
            self._one_of("epsilon_per_parameter")
        return self


class TransformConfig(Section):
    """Your own defence, applied to each upload after the mechanisms. It earns no guarantee."""

    factory: Factory
    """`file.py:function`; `function(**options)` returns a function from update to update."""
    options: dict[str, Any] = {}
    """Keyword arguments for the factory."""


class DefenceConfig(TransformConfig):
    """Your own defence, with named layers, records and state. It acts before `client_dp` and
    `selective`. It earns no guarantee, and voids DP-SGD's if it reads records or trains."""

    factory: Factory
    """`file.py:Class` of a `Defence`, or a function that returns one."""
    options: dict[str, Any] = {}
    """Keyword arguments for the factory."""


class AggregatorConfig(Section):
    """Your own rule for summing and releasing a round's uploads, in place of the weighted mean."""

    factory: Factory
    """`file.py:Class` of an `Aggregator`."""
    options: dict[str, Any] = {}
    """Keyword arguments for the class."""


class PrivacyConfig(Section):
    """The defences, and how their guarantees are computed."""

    delta: Annotated[float, Field(ge=1e-200, lt=1)] = 1e-5
    """The δ of every (ε, δ) guarantee."""
    accountant: Accountant = "prv"
    """How steps are composed. `prv` is the tight one."""
    max_sites_per_person: Count | None = None
    """A public bound on the clients that hold any one person. The person's ε, and the noise for it,
    then allow for any so many. By default they follow where the persons really are, and a person
    whose number is local to a site may be at all such sites."""
    secure_aggregation: bool = False
    """The server sees only each round's sum."""
    colluders: Index = 0
    """Under distributed noise: how many of a round's clients may hand their noise to the
    observer. A participant who observes is one of them."""
    same_model_check: bool = False
    """Clients refuse a round in which they were sent different models."""
    dp_sgd: DpSgdConfig | None = None
    selective: SelectiveConfig | None = None
    client_dp: ClientDpConfig | None = None
    transform: TransformConfig | None = None
    defence: DefenceConfig | None = None
    aggregator: AggregatorConfig | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.aggregator and self.server_adds_noise:
            raise ValueError("aggregator replaces client_dp with noise at the server. Keep one")
        if self.aggregator and self.distributes_noise:
            raise ValueError("aggregator replaces client_dp with distributed noise. Keep one")
        if self.distributes_noise and not self.secure_aggregation:
            raise ValueError(
                "client_dp.noise_at: distributed protects only a sum, and the server would see "
                "each upload. Set secure_aggregation: true, or noise_at: client"
            )
        if self.defence and self.transform:
            raise ValueError(
                "defence can do all that transform does, and attacks adapt to one of them. Move "
                "the transform into the defence's `protect`"
            )
        return self

    @property
    def own_defence(self) -> TransformConfig | None:
        """The user's `transform` or `defence`, to which attacks adapt."""
        return self.transform or self.defence

    @property
    def has_defence(self) -> bool:
        return self != self.undefended()

    def undefended(self) -> "PrivacyConfig":
        """The same accounting, with no defence at all."""
        return PrivacyConfig(
            delta=self.delta,
            accountant=self.accountant,
            max_sites_per_person=self.max_sites_per_person,
            colluders=self.colluders,
        )

    def without_upload_defences(self) -> "PrivacyConfig":
        """What still applies where nothing is uploaded."""
        return self.undefended().model_copy(update={"dp_sgd": self.dp_sgd})

    @property
    def clips_persons(self) -> bool:
        return self.dp_sgd is not None and self.dp_sgd.unit == "person"

    @property
    def server_adds_noise(self) -> bool:
        return self.client_dp is not None and self.client_dp.noise_at == "server"

    @property
    def distributes_noise(self) -> bool:
        return self.client_dp is not None and self.client_dp.noise_at == "distributed"
