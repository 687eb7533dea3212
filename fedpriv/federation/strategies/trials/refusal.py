"""The error for a strategy that cannot run here as it would under Flower."""

from fedpriv.errors import InputError, RunError
from fedpriv.scenario.schema import StrategyConfig


class RefusedStrategyError(InputError, RunError):
    """Bad input, with its exit status. It is a RunError too, since a run would have failed so."""


def refused(config: StrategyConfig, message: str) -> RefusedStrategyError:
    key = "strategy.factory" if config.factory else "strategy.name"
    return RefusedStrategyError(f"{key}: {message}")
