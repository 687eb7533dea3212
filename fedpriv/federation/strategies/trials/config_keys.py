"""What becomes of each key that a strategy puts in the clients' config."""

from collections.abc import Sequence
from typing import Any

from fedpriv.federation import wire
from fedpriv.federation.strategies.trials.refusal import refused
from fedpriv.scenario.schema import StrategyConfig, TrainingConfig

_SETTINGS = {
    "epochs": "epochs",
    "local_epochs": "epochs",
    "num_epochs": "epochs",
    "num_local_epochs": "epochs",
    "steps": "steps",
    "local_steps": "steps",
    "batch_size": "batch_size",
    "momentum": "momentum",
    "weight_decay": "weight_decay",
    "optimizer": "optimizer",
}
"""Usual config keys for what only the scenario may set, with their names under `training`."""
_HONOURED = (wire.ROUND, wire.PROXIMAL_MU, *wire.LEARNING_RATE_KEYS)


def scenarios_value(key: str, training: TrainingConfig) -> Any:
    """The scenario's value for a config key, or None if it has none."""
    if key in wire.LEARNING_RATE_KEYS:
        return training.learning_rate
    name = _setting(key)
    if name == "epochs" and not training.steps:
        return training.epochs or 1
    return getattr(training, name) if name else None


def check_keys(
    strategy: StrategyConfig, training: TrainingConfig, configs: Sequence[dict[str, Any]]
) -> list[str]:
    """Refuse training settings that the clients would not follow; warn of other keys."""
    has_own_clients = training.has_own_clients
    ignored: dict[str, None] = {}
    for key, value in (pair for config in configs for pair in config.items()):
        if key in _HONOURED or value == scenarios_value(key, training):
            continue
        if (name := _setting(key)) and not has_own_clients:
            raise refused(
                strategy,
                f"{strategy.title} sends {key!r} = {value!r}, but the clients follow "
                f"training.{name}, on which the guarantees and the attacks rest. Set "
                f"training.{name} to that value, and send the same in every round.",
            )
        ignored[key] = None
    if not ignored:
        return []
    reader = "only your own training.clients can follow" if has_own_clients else "clients ignore"
    return [
        f"{strategy.title} sends {', '.join(map(repr, ignored))} in its config, which {reader}. "
        "The bundled clients follow only 'lr' and 'proximal-mu'."
    ]


def _setting(key: str) -> str | None:
    return _SETTINGS.get(key.lower().replace("-", "_"))
