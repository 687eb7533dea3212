"""Give an experiment the settings that its Flower strategy makes in its own code."""

from fedpriv.federation.experiment import Experiment


def with_strategy_settings(experiment: Experiment) -> Experiment:
    return experiment
