"""Where planting makes the victim so much larger that a secret is safer than a real text is."""

from fedpriv.federation.experiment import Experiment
from fedpriv.mechanisms.dp_sgd import sample_rate

_LEAST_SHARE = 0.8
"""Of what a text counts for in the real run."""


def dilution_doubt(real: Experiment, copy: Experiment, victim: int) -> str | None:
    """Why a low score in the copy would say nothing of the real run."""
    own, total = real.sizes[victim], copy.sizes[victim]
    training, dp_sgd, recipe = real.training, real.defences.dp_sgd, real.recipes[victim]
    rate = sample_rate(training, total) / sample_rate(training, own)
    grown = f"The secrets take the victim from {own:,} texts to {total:,}"
    if rate < _LEAST_SHARE and training.steps:
        return (
            f"{grown}, and its steps stay the same. So it trains on each text only {rate:.2g} "
            "times as often as in the real run. Use training.epochs, or plant fewer texts."
        )
    if rate < _LEAST_SHARE and dp_sgd and dp_sgd.target_epsilon is None:
        return (
            f"{grown}. That lowers its sample rate, so the same noise hides more than in the real "
            "run. Use target_epsilon, or plant fewer texts."
        )
    shares_a_limit = recipe.client_dp or recipe.selective or real.aggregator.clips_uploads
    if own / total < _LEAST_SHARE and shares_a_limit:
        return (
            f"{grown}, which share one clipped or thinned upload. So each counts for less than in "
            "the real run. Plant fewer texts."
        )
    return None
