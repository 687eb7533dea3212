"""What a strategy declares about itself, so that no code has to go by its name."""

from dataclasses import dataclass, fields

from fedpriv.scenario.schema import StrategyConfig
from fedpriv.usercode import load_factory, load_plugin

GROUP = "fedpriv.strategies"


@dataclass(frozen=True, kw_only=True)
class StrategyTraits:
    """A strategy sets these as attributes of its class."""

    shares_model: bool = True
    """There is a global model. Otherwise each client keeps its own, and uploads nothing."""
    takes_turns: bool = False
    """Clients train one after another, and each upload is added whole before the next turn."""
    adds_uploads: bool = False
    """The model changes by nothing but the uploads' plain mean or, in turns, their sum. A
    subclass does not inherit this, since it may do anything."""
    needs_only_the_mean: bool = False
    """It is given one reply with the weighted mean, so uploads are summed as they are made."""
    needs_each_upload: bool = False
    """It cannot work on a mean, so secure aggregation and noise at the server are refused."""
    holds_a_round: bool = False
    """It keeps all of a round's uploads in memory at once."""
    is_defence: bool = False
    """It clips or adds noise itself. That earns no guarantee, but attacks get a control."""
    picks_clients: bool = False
    """It chooses which of the cohort train, so the schedule does not say who took part."""
    varies_learning_rate: bool = False
    """The clients' learning rate differs between rounds or clients."""

    @classmethod
    def of(cls, strategy: object) -> "StrategyTraits":
        """Those that a strategy, or a strategy's class, declares."""
        declared = {each.name: getattr(strategy, each.name, each.default) for each in fields(cls)}
        own = vars(strategy if isinstance(strategy, type) else type(strategy))
        declared["adds_uploads"] = own.get("adds_uploads", False)
        return cls(**{name: bool(value) for name, value in declared.items()})


def strategy_maker(config: StrategyConfig) -> object:
    """The class or function that the scenario's `strategy` names."""
    if config.factory:
        return load_factory(config.factory, "strategy.factory")
    return load_plugin(GROUP, config.title, "strategy.name")
