"""The keys of the model, of local training and of the strategy."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from fedpriv.scenario.keys.base import (
    BelowOne,
    Count,
    Factory,
    Fraction,
    NonNegative,
    Section,
    TextOrObject,
)
from fedpriv.scenario.lengths import MAX_LAYERS
from fedpriv.usercode import is_own_code

DEFAULT_LOSS = "cross_entropy"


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
    loss: TextOrObject = DEFAULT_LOSS
    """A built-in loss, or `file.py:function`, called as `function(logits, labels)`."""
    clients: TextOrObject = "sequential"
    """The code that plays the clients: `sequential`, or `file.py:Class` of your own `Clients`."""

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
