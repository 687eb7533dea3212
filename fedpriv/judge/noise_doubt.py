"""Why an attack may read a run's noise less well than an attacker who knows the mechanism."""

from fedpriv.mechanisms.aggregators import ClippedSum, CorrelatedNoise
from fedpriv.threat import Setting

_CORRELATED = (
    "The attack takes each round's noise as independent, but it is correlated. An attacker who "
    "combines the rounds to cancel it may learn more, up to the proved bound."
)
_ADAPTIVE = (
    "The noise follows the clip norm from round to round, and the attack does not weigh the "
    "rounds by it. An attacker who does may learn more, up to the proved bound."
)


def noise_doubt(setting: Setting) -> str | None:
    """Only an observer who sees several noised rounds has a choice of how to combine them."""
    aggregator, threat = setting.aggregator, setting.threat
    if not isinstance(aggregator, ClippedSum) or not aggregator.adds_noise or setting.rounds < 2:
        return None
    if threat.is_public or (threat.server and not setting.privacy.distributes_noise):
        return None
    if isinstance(aggregator, CorrelatedNoise) and any(aggregator.blt.scale):
        return _CORRELATED
    return _ADAPTIVE if aggregator.adaptive and not setting.tampers else None
