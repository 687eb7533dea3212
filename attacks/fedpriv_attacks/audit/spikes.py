"""Read each canary's coin off its coordinate."""

import math
from dataclasses import replace
from itertools import islice, pairwise

import numpy as np

from fedpriv.threat import NoGuess, Setting, View, observed_updates
from fedpriv.threat.audit import AuditGuess, SpikeChallenge

_NOTHING_SEEN = NoGuess("The observer saw no change that could hold a canary.")
_USE_THE_SERVER = (
    "This observer sees the canaries only mixed with other clients' noise. The guarantee also "
    "holds against the server, and observer: server gives a stronger audit of it."
)


def guess_clients(view: View, challenge: SpikeChallenge) -> AuditGuess | NoGuess:
    setting = view.setting
    if setting.observer == "server":
        first = len(setting.client_sizes) - len(view.initial)
        canaries = (s for s in view.sightings if s.kind != "upload" or s.clients[0] >= first)
        view = replace(view, sightings=tuple(canaries))
    total = _total_change(view)
    if total is None:
        return _NOTHING_SEEN
    mixed = challenge.signed and setting.observer != "server" and setting.privacy.client_dp
    notes = (_USE_THE_SERVER,) if mixed else ()
    return AuditGuess(scores=total if challenge.signed else centred(total), notes=notes)


def guess_gradients(view: View) -> AuditGuess | NoGuess:
    total = _total_change(view)
    if total is None:
        return _NOTHING_SEEN
    setting = view.setting
    recipe, records = (
        setting.recipes[setting.victim or 0],
        setting.client_sizes[setting.victim or 0],
    )
    if recipe.dp_sgd is None:
        return AuditGuess(scores=centred(total))
    rate = min(recipe.training.batch_size / records, 1)
    if rate < 1 and recipe.dp_sgd.noise_multiplier > 0 and _noise_repeats(view):
        pairs = pairwise(update.change for update in observed_updates(view))
        wobble = sum((np.abs(later - earlier) for earlier, later in pairs), np.zeros(len(total)))
        note = "The noise repeats from one round to the next, so the attack subtracted it."
        return AuditGuess(scores=centred(wobble), notes=(note,))
    alone = all(update.contributors == 1 for update in observed_updates(view))
    steps, stride = recipe.training.steps_per_round(records), _stride(setting)
    # Where a canary is sampled many times a round, the plain sum loses nothing.
    if alone and stride and rate < 1 and steps * rate <= 4:
        return AuditGuess(scores=_log_likelihood_ratios(view, stride, rate, steps))
    mixed = not alone and setting.observer != "server"
    return AuditGuess(scores=centred(total), notes=(_USE_THE_SERVER,) if mixed else ())


def centred(scores: np.ndarray) -> np.ndarray:
    """Half of the coins fell heads, so the two groups meet about midway between the quartiles."""
    return scores - np.quantile(scores, [0.25, 0.75]).mean()


def _total_change(view: View) -> np.ndarray | None:
    total, seen = np.zeros(len(view.initial)), False
    for update in observed_updates(view):
        total, seen = total + update.change, True
    return total if seen else None


def _noise_repeats(view: View) -> bool:
    """Fresh noise makes two rounds differ by more than either; reused noise cancels."""
    changes = [update.change for update in islice(observed_updates(view), 2)]
    if len(changes) < 2:
        return False
    difference, size = np.quantile(np.abs([changes[1] - changes[0], changes[0]]), 0.25, axis=1)
    return bool(difference < 0.1 * size)


def _stride(setting: Setting) -> float | None:
    """How far one sampled canary moves its coordinate in the upload, where that is known."""
    recipe = setting.recipes[setting.victim or 0]
    training, dp_sgd = recipe.training, recipe.dp_sgd
    bare = training.optimizer == "sgd" and not (training.momentum or training.weight_decay)
    altered = recipe.selective or recipe.client_dp or recipe.transform
    if dp_sgd is None or dp_sgd.clipping == "batch" or altered or not bare:
        return None
    return training.learning_rate * dp_sgd.clip_norm / training.batch_size


def _log_likelihood_ratios(view: View, stride: float, rate: float, steps: int) -> np.ndarray:
    """The best test there is: noise alone, against noise plus a binomial number of strides."""
    # Canaries only ever push upwards, so the values below zero show the noise that is really there.
    squares, count = 0.0, 0
    for update in observed_updates(view):
        below = update.change[update.change < 0] / stride
        squares, count = squares + float(below @ below), count + len(below)
    variance = max(squares / max(count, 1), 0.01)
    times = np.arange(min(steps, 16) + 1)
    ways = np.array([math.log(math.comb(steps, k)) for k in times])
    log_weights = ways + times * math.log(rate) + (steps - times) * math.log1p(-rate)
    offsets = (log_weights - times**2 / (2 * variance))[:, None]
    total = np.zeros(len(view.initial))
    for update in observed_updates(view):
        terms = offsets + times[:, None] * (update.change / (stride * variance))
        peak = terms.max(axis=0)
        total += peak + np.log(np.exp(terms - peak).sum(axis=0))
    return total
