"""Guess whether each canary was included, from the change in its parameter."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, pairwise

import numpy as np

from fedpriv.threat import NoGuess, Setting, View, observed_updates, sample_rate
from fedpriv.threat.audit import AuditGuess, SpikeChallenge

_NOTHING_SEEN = NoGuess("The observer saw no change that could hold a canary.")
_USE_THE_SERVER = (
    "This observer sees the canaries only mixed with other clients' noise. The guarantee also "
    "holds against the server, and observer: server gives a stronger audit of it."
)
_SKIPS_DP_SGD = (
    "Canary clients skip local training, and with it DP-SGD. The bound is about the defences on "
    "uploads alone."
)


def guess_clients(view: View, challenge: SpikeChallenge) -> AuditGuess | NoGuess:
    setting = view.setting
    if setting.threat.server:
        first = len(setting.client_sizes) - len(view.initial)
        # The colluders' uploads stay, so that they are subtracted from the sums.
        ignored = set(range(first)) - set(setting.attackers)
        kept = (s for s in view.sightings if s.kind != "upload" or s.clients[0] not in ignored)
        view = replace(view, sightings=tuple(kept))
    total = _total_change(view)
    if total is None:
        return _NOTHING_SEEN
    notes = (_SKIPS_DP_SGD,) if setting.privacy.dp_sgd else ()
    if challenge.signed:
        mixed = not setting.threat.server and setting.privacy.client_dp
        return AuditGuess(scores=total, notes=(*notes, _USE_THE_SERVER) if mixed else notes)
    if any(sighting.kind == "sum" for sighting in view.sightings):
        return AuditGuess(scores=_within_cohorts(view), notes=notes)
    exposed = _cancel_repeated_noise(_mean_changes(view)) if setting.strategy.fraction < 1 else None
    if _adapts(setting):
        total = np.sum([_unit_spread(each.change) for each in observed_updates(view)], axis=0)
    return exposed or AuditGuess(scores=centred(total), notes=notes)


def _within_cohorts(view: View) -> np.ndarray:
    """The server knows each sum's cohort, so a canary is judged on its own rounds alone."""
    scores = np.zeros(len(view.initial))
    first = len(view.setting.client_sizes) - len(scores)
    cohorts = {each.round: each.clients for each in view.sightings if each.kind == "sum"}
    for update in observed_updates(view):
        if canaries := [each - first for each in cohorts.get(update.round, ()) if each >= first]:
            values = update.change[canaries].astype(np.float64)
            values -= values.mean()
            scores[canaries] += _unit_spread(values) if _adapts(view.setting) else values
    return scores


def _adapts(setting: Setting) -> bool:
    client_dp = setting.privacy.client_dp
    return client_dp is not None and client_dp.adaptive is not None


def _unit_spread(values: np.ndarray) -> np.ndarray:
    """Spikes and noise both grow with the clip norm, so this gives all rounds an equal say."""
    return values / (values.std(dtype=np.float64) or 1.0)


def guess_gradients(view: View) -> AuditGuess | NoGuess:
    total = _total_change(view)
    if total is None:
        return _NOTHING_SEEN
    setting = view.setting
    recipe, records = setting.victim_recipe, setting.client_sizes[setting.victim or 0]
    if recipe.dp_sgd is None:
        return AuditGuess(scores=centred(total))
    rate = sample_rate(recipe.training, records)
    changes = (update.change for update in observed_updates(view))
    if rate < 1 and recipe.dp_sgd.noise_multiplier and (exposed := _cancel_repeated_noise(changes)):
        return exposed
    alone = all(update.contributors == 1 for update in observed_updates(view))
    steps, stride = recipe.training.steps_per_round(records), _stride(setting)
    # Where a canary is sampled many times a round, the plain sum loses nothing.
    if alone and stride and rate < 1 and steps * rate <= 4:
        return AuditGuess(scores=_log_likelihood_ratios(view, stride, rate, steps))
    mixed = not alone and not setting.threat.server
    return AuditGuess(scores=centred(total), notes=(_USE_THE_SERVER,) if mixed else ())


def centred(scores: np.ndarray) -> np.ndarray:
    """Half of the coins fell heads, so the two groups meet about midway between the quartiles."""
    return scores - np.quantile(scores, [0.25, 0.75]).mean()


def _total_change(view: View) -> np.ndarray | None:
    total, seen = np.zeros(len(view.initial)), False
    for update in observed_updates(view):
        total, seen = total + update.change, True
    return total if seen else None


def _mean_changes(view: View) -> Iterator[np.ndarray]:
    """The change a round, for a participant who sees the model only in the rounds it joins."""
    for update, following in pairwise(chain(observed_updates(view), [None])):
        if update is not None:
            end = following.round if following else view.setting.rounds + 1
            yield update.change / max(end - update.round, 1)


def _cancel_repeated_noise(changes: Iterator[np.ndarray]) -> AuditGuess | None:
    """Fresh noise makes two rounds differ by more than either. Reused noise cancels, and leaves
    bare the rounds in which a canary was sampled."""
    wobble = None
    for earlier, later in pairwise(changes):
        difference = np.abs(later - earlier, dtype=np.float64)
        if (
            wobble is None
            and not np.quantile(difference, 0.25) < np.quantile(abs(later), 0.25) / 10
        ):
            return None
        wobble = difference if wobble is None else wobble + difference
    note = "The noise repeats from one round to the next, so the attack subtracted it."
    return None if wobble is None else AuditGuess(scores=centred(wobble), notes=(note,))


def _stride(setting: Setting) -> float | None:
    """How far one sampled canary moves its coordinate in the upload, where that is known."""
    recipe = setting.victim_recipe
    training, dp_sgd = recipe.training, recipe.dp_sgd
    altered = recipe.alters_update or setting.aggregator.clips_uploads
    if dp_sgd is None or dp_sgd.clipping == "batch" or altered or not training.is_bare_sgd:
        return None
    return training.learning_rate * dp_sgd.clip_norm / training.batch_size


def _log_likelihood_ratios(view: View, stride: float, rate: float, steps: int) -> np.ndarray:
    """The likelihood ratio of noise plus a binomial number of canary steps, to noise alone."""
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
