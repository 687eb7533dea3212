"""Give an experiment the settings that its Flower strategy makes in its own code."""

from dataclasses import replace

from fedpriv.federation import wire
from fedpriv.federation.experiment import Experiment
from fedpriv.federation.strategies.behaviour import behaviour_of
from fedpriv.federation.strategies.trials import Federation, examine
from fedpriv.mechanisms.aggregators import Sampling, check_cohorts
from fedpriv.scenario import Scenario


def with_strategy_settings(experiment: Experiment) -> Experiment:
    """Raises InputError for a strategy that would not train here as it does under Flower, or
    whose cohorts cannot be formed."""
    federation = Federation(
        network=experiment.network,
        initial=experiment.initial,
        sizes=experiment.sizes,
        rounds=experiment.rounds,
        training=experiment.training,
        aggregator=experiment.aggregator,
    )
    strategy, training = examine(experiment.strategy, federation)
    check_cohorts(
        experiment.defences, Sampling.of(strategy, len(experiment.sizes), experiment.rounds)
    )
    if strategy is experiment.strategy:
        return experiment
    examined = replace(experiment, strategy=strategy, training=training)
    _ = examined.aggregator  # it refuses a strategy that needs the uploads that it hides
    return examined


def has_strategy_settings(scenario: Scenario, experiment: Experiment) -> bool:
    """Whether the strategy's own code makes the training differ from what the keys alone give."""
    found, strategy = behaviour_of(experiment.strategy), experiment.strategy
    return (
        (strategy.fraction, experiment.training) != (scenario.strategy.fraction, scenario.training)
        or bool(
            found.initial_config or set(found.config_keys or ()) - {wire.ROUND, wire.PROXIMAL_MU}
        )
        or found.picks_clients
        or found.varies_learning_rate
        or found.needs_evaluate_hooks
        or found.defence != "none"
    )
