"""The keys of the model, of local training and of the strategy."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from fedpriv.scenario.keys.base import (
    BelowOne,
    Count,
    Factory,
    Fraction,
    NonNegative,
    Positive,
    Section,
    TextOrObject,
)
from fedpriv.scenario.lengths import MAX_LAYERS
from fedpriv.usercode import is_own_code

DEFAULT_LOSS = "cross_entropy"


class LoraConfig(Section):
    """Low-rank adapters (Hu et al. 2022): a frozen weight W acts as W + B A × alpha / rank."""

    rank: Annotated[int, Field(ge=1, le=4096)] = 8
    """The inner dimension of B A."""
    alpha: Positive | None = None
    """Scales the adapters' output. By default equal to `rank`, for a factor of 1."""
    targets: Annotated[list[Annotated[str, Field(min_length=1)]], Field(min_length=1)] | None = None
    """The layers that get an adapter, by the end of their names, such as `[c_attn, c_proj]`. By
    default peft's choice for the architecture, which is in the attention."""
    freeze_a: bool = False
    """Keep A at its random start and train B alone. The mean of the uploads is then the mean of
    the clients' changes to W."""


class ModelConfig(Section):
    """The network that the clients train."""

    name: str | None = None
    """A built-in model; `fedpriv list` shows them."""
    factory: Factory | None = None
    """`file.py:function`, called as `function(input_shape, num_classes)`. Every `factory` also
    takes `module:name` and, from Python, the object itself."""
    hidden: Annotated[list[Count], Field(max_length=MAX_LAYERS)] | None = None
    """For `mlp`: the width of each hidden layer."""
    weights: str | None = None
    """A safetensors file to start from."""
    pretrained: Annotated[str, Field(min_length=1)] | None = None
    """A Hugging Face model for text or images: its name on the Hub, or a folder. It needs the
    extra `fedpriv[pretrained]`."""
    revision: Annotated[str, Field(min_length=1)] | None = None
    """For a name in `pretrained`: the commit, tag or branch. By default `main`."""
    train: Literal["all", "head", "lora"] = "all"
    """For `pretrained`: train every weight, the last layer alone, or adapters and any new head."""
    lora: LoraConfig = Field(default_factory=LoraConfig)
    dropout: bool = False
    """For `pretrained`: train with the dropout that the model's configuration sets."""
    image_size: Annotated[int, Field(ge=1, le=2048)] | None = None
    """For a `pretrained` image model: the side that images are resized to. By default the
    model's own; a smaller one is faster."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._one_of("name", "factory", "pretrained")
        self._only_with(self.name == "mlp", "name: mlp", "hidden")
        keys = ("revision", "train", "dropout", "image_size")
        self._only_with(self.pretrained is not None, "pretrained", *keys)
        self._only_with(self.train != "head", "train: all or lora", "dropout")
        if self.train != "lora" and self.lora != LoraConfig():
            raise ValueError("lora applies only with train: lora. Remove it, or set that")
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
    loss: TextOrObject = DEFAULT_LOSS
    """A built-in loss, or `file.py:function`, called as `function(logits, labels)`."""
    clients: TextOrObject = "batched"
    """The code that plays the clients: `batched`, which trains small clients together where it can;
    `sequential`, which never does; or `file.py:Class` of your own `Clients`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._one_of("epochs", "steps", required=False)
        self._only_with(self.optimizer == "sgd", "optimizer: sgd", "momentum")
        return self

    @property
    def has_own_clients(self) -> bool:
        """The user's own code plays the clients."""
        return is_own_code(self.clients)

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
    min_separation: Count | None = None
    """The fewest rounds from one of a client's turns to its next; 1 allows every round. Cohorts
    then have a fixed size, and sampling earns no privacy. Correlated noise needs it."""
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
