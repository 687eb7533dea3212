"""The scenario's keys. Each description is also the reference manual's and the JSON Schema's."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PrivateAttr, model_validator

from fedpriv.errors import InputError
from fedpriv.scenario.blanks import Blanks
from fedpriv.scenario.lengths import MAX_LAYERS, MAX_RECORDS, MAX_ROUNDS, excess_of_steps

Observer = Literal["public", "participant", "server"]
Level = Literal["class", "participant", "record"]
Unit = Literal["record", "person", "participant"]
Accountant = Literal["prv", "rdp", "zcdp", "advanced", "naive"]

Count = Annotated[int, Field(ge=1)]
Index = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(gt=0, le=1)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]
Factory = Annotated[str, Field(pattern=r"^.+\.py:[A-Za-z_]\w*$")]

DEFAULT_LOSS = "cross_entropy"
STANDARD = "standard"


class Section(BaseModel):
    """A frozen mapping that refuses unknown keys, values of the wrong type, NaN and infinity."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        strict=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    def _one_of(self, *keys: str, required: bool = True) -> None:
        given = [key for key in keys if getattr(self, key) is not None]
        if len(given) > 1:
            raise ValueError(f"{' and '.join(given)} exclude each other. Keep one")
        if required and not given:
            raise ValueError(f"set one of {', '.join(keys)}")

    def _only_with(self, condition: bool, setting: str, *keys: str) -> None:
        for key in keys:
            if not condition and getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f"{key} applies only with {setting}. Remove it, or set that")


class DataConfig(Section):
    """Where the records come from."""

    name: str | None = None
    """A named data set; `fedpriv list` shows them."""
    path: str | None = None
    """A table, an `.npz` file, an IDX folder or a folder of class folders."""
    clients: dict[str, str] | None = None
    """Client name to path: one source for each client."""
    factory: Factory | None = None
    """`file.py:function` that returns train and test Datasets, and optionally owners."""
    task: str = "classification"
    """What the model predicts: `classification`, or `file.py:Class` of your own `Task`."""
    label: str | None = None
    """The table's label column."""
    owner: str | None = None
    """The table's column that says who holds a record. Never a feature."""
    person: str | None = None
    """The table's column that says whom a record is about. Never a feature."""
    max_records_per_person: Count | None = None
    """Keep at most this many records of each person, which caps the person's ε."""
    drop: list[str] = []
    """Columns to leave out."""
    drop_unlabelled: bool = False
    """Leave out a table's rows that have no label. By default they are an error."""
    repeated_columns: Literal["first", "last", "all"] | None = None
    """Which to read of unequal columns with one name. `all` names the second `NAME (2)`."""
    test_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.2
    """The share kept for testing, where the source has no test split."""
    categorical: list[str] = []
    """Columns to read as categories although they hold numbers, such as postcodes."""
    categories: dict[str, Annotated[list[str | int | bool], Field(min_length=1)]] = {}
    """Column to its possible values. By default, those that recur in the test split."""
    ranges: dict[str, Annotated[list[float], Field(min_length=2, max_length=2)]] = {}
    """Numeric column to its least and greatest value. By default the test split sets the scale."""
    missing: list[str | int | float] = []
    """Cell values that mean missing, besides an empty cell, `NA`, `?` and the like."""
    header: list[str] | None = None
    """The column names of a table that has no header row."""
    decimal: Literal[".", ","] | None = None
    """A table's decimal mark, where its numbers leave that open."""
    date_order: Literal["day_first", "month_first", "year_first"] | None = None
    """How to read a date such as 01/02/2024 or 21-06-22, where the column leaves that open."""
    encoding: str | None = None
    """A text table's encoding. By default UTF-8, UTF-16 or Windows-1252, whichever fits."""
    sheet: str | None = None
    """A workbook's sheet. By default the one that has the label column."""
    image_size: Annotated[list[Count], Field(min_length=2, max_length=2)] | None = None
    """Height and width for a folder's images. By default the commonest size, at most 256."""
    class_is_person: bool = False
    """Each class is one person, as with faces, so a class-level leak exposes someone."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._one_of("name", "path", "clients", "factory")
        self._only_with(self.person is not None, "person", "max_records_per_person")
        return self


class PartitionConfig(Section):
    """How the records are dealt to clients."""

    kind: Literal["iid", "dirichlet", "by_label", "by_owner"] = "iid"
    """`by_owner` makes one client of each owner."""
    clients: Count | None = None
    """The number of clients. By default: one for each list or owner given, otherwise 2."""
    records_per_client: Count | list[Count] | None = None
    """One number, or one for each client. By default all records, less those the attacks need."""
    alpha: Positive | None = None
    """For `dirichlet`: the concentration. Smaller is more skewed."""
    labels: list[list[int | str]] | None = None
    """For `by_label`: each client's classes, by number or name."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        for kind, key in (("dirichlet", "alpha"), ("by_label", "labels")):
            self._only_with(self.kind == kind, f"kind: {kind}", key)
            if self.kind == kind:
                self._one_of(key)
        return self


class ModelConfig(Section):
    """The network that the clients train."""

    name: str | None = None
    """A built-in model; `fedpriv list` shows them."""
    factory: Factory | None = None
    """`file.py:function`, called as `function(input_shape, num_classes)`."""
    hidden: Annotated[list[Count], Field(max_length=MAX_LAYERS)] | None = None
    """For `mlp`: the width of each hidden layer."""
    weights: str | None = None
    """A safetensors file to start from."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._one_of("name", "factory")
        self._only_with(self.name == "mlp", "name: mlp", "hidden")
        return self


class TrainingConfig(Section):
    """What a client does in one round. The optimizer starts afresh each round."""

    optimizer: Literal["sgd", "adam"] = "sgd"
    """The local optimizer."""
    learning_rate: NonNegative = 0.05
    """The local learning rate."""
    batch_size: Count = 64
    """Records a step; under DP-SGD, the expected number."""
    epochs: Count | None = None
    """Passes over the client's records in a round. One, unless `steps` is set."""
    steps: Count | None = None
    """Steps in a round, in place of `epochs`."""
    momentum: BelowOne = 0.0
    """For `sgd`."""
    weight_decay: NonNegative = 0.0
    """The L2 penalty's factor."""
    loss: str = DEFAULT_LOSS
    """A built-in loss, or `file.py:function`, called as `function(logits, labels)`."""
    clients: str = "sequential"
    """The code that plays the clients: `sequential`, or `file.py:Class` of your own `Clients`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._one_of("epochs", "steps", required=False)
        self._only_with(self.optimizer == "sgd", "optimizer: sgd", "momentum")
        return self

    @property
    def is_bare_sgd(self) -> bool:
        """A step is then linear in its gradient."""
        return self.optimizer == "sgd" and not (self.momentum or self.weight_decay)

    def steps_per_round(self, records: int) -> int:
        return self.steps or -(-records // self.batch_size) * (self.epochs or 1)


class StrategyConfig(Section):
    """How the server picks clients and combines their uploads."""

    name: str | None = None
    """A bundled strategy or a plugin; `fedpriv list` shows them. By default `fedavg`."""
    factory: Factory | None = None
    """`file.py:name` of a Flower Strategy class, or of a function that returns a Strategy."""
    options: dict[str, Any] = {}
    """Keyword arguments for the strategy."""
    fraction: Fraction = 1.0
    """The share of clients chosen each round."""
    dropout: BelowOne = 0.0
    """The chance that a chosen client misses the round."""
    schedule: Literal["round_robin", "random", "async"] = "round_robin"
    """For `dssgd`: the order of turns."""
    download_fraction: Fraction = 1.0
    """For `dssgd`: the share of parameters, the most updated first, that a client downloads."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._one_of("name", "factory", required=False)
        self._only_with(self.name == "dssgd", "name: dssgd", "schedule", "download_fraction")
        return self

    @property
    def title(self) -> str:
        return self.factory.rpartition(":")[2] if self.factory else self.name or "fedavg"


class GaussianConfig(Section):
    """The keys that both Gaussian mechanisms have."""

    clip_norm: Positive = 1.0
    """The bound on the L2 norm of one contribution."""
    noise_multiplier: NonNegative | None = None
    """The noise's deviation, as a multiple of `clip_norm`."""
    target_epsilon: Positive | None = None
    """The ε to meet over the whole run, in place of `noise_multiplier`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._one_of("noise_multiplier", "target_epsilon")
        return self


class DpSgdConfig(GaussianConfig):
    """Record-level DP: each client clips and noises every step."""

    clipping: Literal["per_record", "batch"] = "per_record"
    """Clip each record's gradient, or the batch's mean gradient."""


class ClientDpConfig(GaussianConfig):
    """Participant-level DP: each client's whole update is clipped, and noise is added."""

    noise_at: Literal["server", "client"] = "server"
    """Who adds the noise. Noise at the server gives no guarantee against the server."""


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
    secure_aggregation: bool = False
    """The server sees only each round's sum."""
    dp_sgd: DpSgdConfig | None = None
    selective: SelectiveConfig | None = None
    client_dp: ClientDpConfig | None = None
    transform: TransformConfig | None = None
    aggregator: AggregatorConfig | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.aggregator and self.server_adds_noise:
            raise ValueError("aggregator replaces client_dp with noise at the server. Keep one")
        return self

    @property
    def has_defence(self) -> bool:
        return self != self.undefended()

    def undefended(self) -> "PrivacyConfig":
        """The same accounting, with no defence at all."""
        return PrivacyConfig(delta=self.delta, accountant=self.accountant)

    def without_upload_defences(self) -> "PrivacyConfig":
        """What still applies where nothing is uploaded."""
        return self.undefended().model_copy(update={"dp_sgd": self.dp_sgd})

    @property
    def server_adds_noise(self) -> bool:
        return self.client_dp is not None and self.client_dp.noise_at == "server"


class AttackConfig(Section):
    """One attack. Any other key is an option of that attack, which checks it."""

    model_config = ConfigDict(extra="allow")

    name: str | None = None
    """A bundled attack or a plugin; `fedpriv list` shows them."""
    factory: Factory | None = None
    """`file.py:Class` of your own attack."""
    id: Annotated[str, Field(pattern=r"^\w[\w.-]{0,79}$")] | None = None
    """A unique name for the result. By default from the name and method."""
    observer: Observer = "participant"
    """Whose view the attack gets."""
    attacker: Index | str | None = None
    """The malicious participant, by number from 0 or by name. By default the last client."""
    victim: Index | str = 0
    """The client attacked, by number or name, or `all` for the worst case."""
    method: str | None = None
    """The attack's method. By default the strongest cheap one for the observer."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._one_of("name", "factory")
        return self


def _standard(attacks: Any) -> Any:
    return [{"name": STANDARD}] if attacks == STANDARD else attacks


class LimitsConfig(Section):
    """What a run must meet, or exit with status 3. A limit never passes for want of evidence."""

    epsilon: dict[Unit, NonNegative] = {}
    """The largest ε allowed for each unit."""
    observer: Observer = "server"
    """The observer that the ε limits hold against."""
    max_score: dict[str, float] = {}
    """Attack id to the largest upper end allowed for its interval."""
    no_leak: list[Level] = []
    """Levels that need an attack, and `not_detected` from every attack there."""
    min_accuracy: Annotated[float, Field(ge=0, le=1)] | None = None
    """The least test accuracy."""


class SweepConfig(Section):
    """The runs of `fedpriv sweep`: every variant, at every point of the grid, with every seed."""

    seeds: list[Index] | None = None
    """By default the scenario's own seed."""
    grid: dict[str, list[Any]] = {}
    """Dotted key to the values to try."""
    variants: dict[str, dict[str, Any]] = {}
    """Name to overrides. A variant may have a `grid` of its own."""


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
    limits: LimitsConfig = Field(default_factory=LimitsConfig)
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
        return self._blanks.warnings(self)
