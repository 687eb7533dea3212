"""Try a Flower strategy on made-up replies, to learn what it does before anything is trained."""

from fedpriv.federation.strategies.trials.examination import Federation, examine
from fedpriv.federation.strategies.trials.refusal import RefusedStrategyError

__all__ = ["Federation", "RefusedStrategyError", "examine"]
