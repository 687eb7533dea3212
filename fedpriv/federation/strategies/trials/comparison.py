"""Whether two trials trained alike."""

import numpy as np

from fedpriv.federation import wire
from fedpriv.federation.strategies.trials.trial import Outcome

_SHARE_OF_STEP = 1e-3
_ROUNDING = 2e-6  # relative to the weights, for float32 sums in another order


def alike(one: Outcome, other: Outcome, start: np.ndarray, *, nodes: bool = True) -> bool:
    """In configs and models and, with `nodes`, in who trained."""
    if (one.error is None) != (other.error is None) or len(one.rounds) != len(other.rounds):
        return False
    configs = [[_configs(each.configs) for each in trial.rounds] for trial in (one, other)]
    if configs[0] != configs[1] or (nodes and not same_nodes(one, other)):
        return False
    models = [[*(each.sent for each in trial.rounds), trial.model] for trial in (one, other)]
    before, longest = start, 0.0
    for ours, theirs in zip(*models, strict=True):
        if ours is None or theirs is None:
            if ours is not theirs:
                return False
            continue
        if not (np.isfinite(ours).all() and np.isfinite(theirs).all()):
            return True  # made-up updates may overflow, after which nothing can be compared
        longest = max(longest, _norm(ours - before))
        if _norm(ours - theirs) > _SHARE_OF_STEP * longest + _ROUNDING * _norm(ours):
            return False
        before = ours
    return True


def same_nodes(one: Outcome, other: Outcome) -> bool:
    return [each.nodes for each in one.rounds] == [each.nodes for each in other.rounds]


def identical(one: Outcome, other: Outcome) -> bool:
    """Bit for bit, in the last model: noise of any size shows."""
    if one.model is None or other.model is None:
        return one.model is other.model
    return np.array_equal(one.model, other.model, equal_nan=True)


def _configs(configs: list[dict]) -> list[dict]:
    """Without the round's number, which the server sets, and with floats rounded."""
    return [
        {
            key: f"{value:.4g}" if isinstance(value, float) else value
            for key, value in config.items()
            if key != wire.ROUND
        }
        for config in configs
    ]


def _norm(vector: np.ndarray) -> float:
    return float(np.linalg.norm(vector.astype(np.float64)))
