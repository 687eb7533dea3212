"""The mean of the uploads, weighted by record count, with no noise."""

from fedpriv.mechanisms.aggregators.base import Aggregator


class Mean(Aggregator):
    """No proof rests on it, so the strategy may order the turns and, unless the sum is secure,
    combine the single uploads itself."""

    releases_once_a_round = False
