"""The scenario's keys. Each description is also the reference manual's and the JSON Schema's."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PrivateAttr, model_validator

from fedpriv.errors import InputError
from fedpriv.scenario.blanks import Blanks
from fedpriv.scenario.keys.attacks import STANDARD, AttackConfig
from fedpriv.scenario.keys.base import (
    Accountant,
    BelowOne,
    Count,
    Factory,
    Fraction,
    Index,
    Level,
    NonNegative,
    Observer,
    Positive,
    Section,
    Unit,
)
from fedpriv.scenario.keys.data import DataConfig, PartitionConfig
from fedpriv.scenario.keys.evaluation import EvaluationConfig
from fedpriv.scenario.keys.limits import LimitsConfig
from fedpriv.scenario.keys.privacy import (
    AdaptiveConfig,
    AggregatorConfig,
    ClientDpConfig,
    CorrelatedConfig,
    DpSgdConfig,
    GaussianConfig,
    PrivacyConfig,
    SelectiveConfig,
    TransformConfig,
)
from fedpriv.scenario.keys.recording import RecordingConfig
from fedpriv.scenario.keys.sweep import SweepConfig
from fedpriv.scenario.keys.training import DEFAULT_LOSS, ModelConfig, StrategyConfig, TrainingConfig
from fedpriv.scenario.lengths import MAX_RECORDS, MAX_ROUNDS, excess_of_steps
from fedpriv.scenario.unrepeatable import unrepeatable

__all__ = [
    "DEFAULT_LOSS",
    "STANDARD",
    "Accountant",
    "AdaptiveConfig",
    "AggregatorConfig",
    "AttackConfig",
    "BelowOne",
    "ClientDpConfig",
    "CorrelatedConfig",
    "Count",
    "DataConfig",
    "DpSgdConfig",
    "EvaluationConfig",
    "Factory",
    "Fraction",
    "GaussianConfig",
    "Index",
    "Level",
    "LimitsConfig",
    "ModelConfig",
    "NonNegative",
    "Observer",
    "PartitionConfig",
    "Positive",
    "PrivacyConfig",
    "RecordingConfig",
    "Scenario",
    "Section",
    "SelectiveConfig",
    "StrategyConfig",
    "SweepConfig",
    "TrainingConfig",
    "TransformConfig",
    "Unit",
]


def _standard(attacks: Any) -> Any:
    return [{"name": STANDARD}] if attacks == STANDARD else attacks


class Scenario(Section):
    """A federation, its defences and the attacks on it."""

    name: str = "scenario"
    """The run's title. By default the file's name."""
    description: str | None = None
    """One line for `fedpriv list` and the report."""
    seed: Index = 0
    """Fixes every random draw."""
    rounds: Annotated[int, Field(ge=0, le=MAX_ROUNDS)] = 10
    """Rounds of training. With 0, attacks meet the untrained model."""
    evaluate_every: Count = 1
    """Test the model after every so many rounds, and after the last."""
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    """`auto` takes CUDA when it is there; otherwise `cpu`, `cuda` or `cuda:N`."""
    data: DataConfig
    partition: PartitionConfig = Field(default_factory=PartitionConfig)
    model: ModelConfig
    training: TrainingConfig = Field(default_factory=TrainingConfig)
    strategy: StrategyConfig = Field(default_factory=StrategyConfig)
    privacy: PrivacyConfig = Field(default_factory=PrivacyConfig)
    attacks: Annotated[
        list[AttackConfig],
        BeforeValidator(_standard, json_schema_input_type=list[AttackConfig] | Literal["standard"]),
    ] = []
    """`standard` is every affordable bundled attack that fits the data and the model. In a list,
    write it as `{name: standard}`."""
    evaluation: EvaluationConfig = Field(default_factory=EvaluationConfig)
    limits: LimitsConfig = Field(default_factory=LimitsConfig)
    recording: RecordingConfig = Field(default_factory=RecordingConfig)
    sweep: SweepConfig | None = None

    _blanks: Blanks = PrivateAttr(default_factory=Blanks)

    @model_validator(mode="after")
    def _check(self) -> Self:
        # Until the data is read, a client is only known to have one record or more.
        given = self.partition.records_per_client or 1
        sizes = given if isinstance(given, list) else [given]
        copies = 1 if isinstance(given, list) else self.partition.clients or 1
        # Absurd numbers of clients or records are refused better once the data's size is known.
        if max(*sizes, copies) <= MAX_RECORDS and (excess := self._excess(sizes, copies)):
            raise ValueError(excess)
        return self

    def check_length(self, sizes: Sequence[int]) -> None:
        """Refuse a run that would never end with clients of so many records."""
        if excess := self._excess(sizes, 1):
            raise InputError(f"{excess}.")

    def _excess(self, sizes: Sequence[int], copies: int) -> str | None:
        steps = [self.training.steps_per_round(size) for size in sizes]
        return excess_of_steps(self.rounds, max(steps), copies * sum(steps), self.strategy.fraction)

    @property
    def warnings(self) -> list[str]:
        """What the scenario's file may say by mistake. They outlast overrides and copies."""
        return [*self._blanks.warnings(self), *unrepeatable(self)]
