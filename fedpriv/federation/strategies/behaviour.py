"""What trial runs showed of a Flower strategy. It travels with the strategy's settings."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from fedpriv.scenario.schema import StrategyConfig


@dataclass(frozen=True, kw_only=True)
class Behaviour:
    initial_config: tuple[tuple[str, Any], ...] = ()
    """The scenario's training settings that the strategy expects in its first round's config."""
    config_keys: tuple[str, ...] | None = None
    """The keys that it sent. None if it was not tried."""
    picks_clients: bool = False
    varies_learning_rate: bool = False
    needs_each_upload: bool = False
    needs_evaluate_hooks: bool = False
    """Its hooks for evaluation change its training, whatever the clients reply."""
    defence: Literal["none", "wrapper", "own", "bypassed"] = "none"
    """Flower's DP wrapper, randomness of its own, or a wrapper that a control leaves out."""
    defence_reason: str = ""
    """What the defence does, and why it earns no guarantee."""
    warnings: tuple[str, ...] = ()


class ExaminedStrategy(StrategyConfig):
    """The scenario's `strategy`, with the cohort's share as the strategy's own code sets it."""

    behaviour: Behaviour


def behaviour_of(config: StrategyConfig) -> Behaviour:
    return config.behaviour if isinstance(config, ExaminedStrategy) else Behaviour()


def plain_mean(config: StrategyConfig) -> StrategyConfig:
    """`fedavg`, on the same cohorts."""
    return StrategyConfig(
        fraction=config.fraction, dropout=config.dropout, min_separation=config.min_separation
    )


def without_defence(config: StrategyConfig) -> StrategyConfig:
    """For a control. Flower's DP wrapper is bypassed; other noise cannot be told from the rule
    that adds it, so the plain mean takes that rule's place."""
    behaviour = behaviour_of(config)
    if behaviour.defence == "own":
        return plain_mean(config)
    if behaviour.defence == "wrapper":
        bypassed = replace(behaviour, defence="bypassed", defence_reason="")
        return config.model_copy(update={"behaviour": bypassed})
    return config
