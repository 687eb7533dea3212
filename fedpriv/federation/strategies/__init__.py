"""How the server's strategy is built, examined, adapted and saved."""

from fedpriv.federation.strategies.base import UpdateStrategy
from fedpriv.federation.strategies.behaviour import without_defence
from fedpriv.federation.strategies.loading import build_strategy, check_combination

__all__ = ["UpdateStrategy", "build_strategy", "check_combination", "without_defence"]
