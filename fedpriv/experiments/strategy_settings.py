"""Give an experiment the settings that its Flower strategy makes in its own code."""

from dataclasses import replace

from fedpriv.federation.experiment import Experiment
from fedpriv.federation.strategies.trials import Federation, examine


def with_strategy_settings(experiment: Experiment) -> Experiment:
    """Raises InputError for a strategy that would not train here as it does under Flower."""
    federation = Federation(
        network=experiment.network,
        initial=experiment.initial,
        sizes=experiment.sizes,
        rounds=experiment.rounds,
        training=experiment.training,
        aggregator=experiment.aggregator,
    )
    strategy, training = examine(experiment.strategy, federation)
    if strategy is experiment.strategy:
        return experiment
    examined = replace(experiment, strategy=strategy, training=training)
    _ = examined.aggregator  # it refuses a strategy that needs the uploads that it hides
    return examined
