"""Compare the final model with one that the attacker trains on all the candidates alike."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedpriv.mechanisms import Recipe, protect, train_locally
from fedpriv.records import Records
from fedpriv.threat import View
from fedpriv.threat.membership import margins


def surprising_fit(view: View, candidates: Sequence[Records]) -> np.ndarray:
    """How much lower each candidate's loss is than the reference model's would predict."""
    pool, network = Records.join(*candidates), view.network
    losses = []
    for weights in (view.final, _reference_weights(view, pool)):
        network.load(weights)
        losses.append(np.logaddexp(0, -margins(network, pool)))
    final, reference = (each.reshape(len(candidates), -1).mean(axis=1) for each in losses)
    predictors = np.stack([np.ones_like(reference), reference], axis=1)
    return predictors @ np.linalg.lstsq(predictors, final)[0] - final


def _reference_weights(view: View, pool: Records) -> np.ndarray:
    """Replay the run from the same start without noise, on shadow clients dealt from the pool."""
    setting, stream = view.setting, view.streams.numpy("shadow clients")
    recipe = _without_noise(setting.recipes[0])
    size = min(round(np.mean(setting.client_sizes)), len(pool))
    cohort = max(1, round(setting.strategy.fraction * len(setting.client_sizes)))
    in_turns = setting.strategy.name == "dssgd"
    # An average gains little from more clients than the pool can fill.
    shadows = cohort if in_turns else min(cohort, len(pool) // size)
    weights = view.initial.copy()
    for number in range(setting.rounds):
        start = weights if in_turns else weights.copy()
        hands = np.resize(stream.permutation(len(pool)), (shadows, size))
        for shadow, rows in enumerate(hands):
            streams = view.streams.child("shadow", number, shadow)
            update, _ = train_locally(view.network, start, pool.take(rows), recipe, streams)
            protect(update, recipe, streams)[0].add_to(weights, 1.0 if in_turns else 1 / shadows)
    return weights


def _without_noise(recipe: Recipe) -> Recipe:
    noisy_selection = recipe.selective and recipe.selective.select == "sparse_vector"
    return replace(
        recipe,
        dp_sgd=recipe.dp_sgd and replace(recipe.dp_sgd, noise_multiplier=0.0),
        client_dp=recipe.client_dp and replace(recipe.client_dp, noise_multiplier=0.0),
        selective=None if noisy_selection else recipe.selective,
        transform=None,
    )
