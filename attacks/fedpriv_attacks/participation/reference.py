"""Compare the final model with one that the attacker trains on all the candidates alike.

A language model is compared with its base, as in Kandpal et al. (2024).
"""

from collections.abc import Sequence

import numpy as np

from fedpriv.threat import Records, View, decoded_model
from fedpriv.threat.membership import losses
from fedpriv.threat.reference import ShadowClient, train_reference


def surprising_fit(view: View, candidates: Sequence[Records]) -> np.ndarray:
    """How much lower each candidate's loss is than the reference model's would predict."""
    pool, network = Records.join(*candidates), view.network
    found = []
    usual = view.initial if network.task.starts_trained else _reference_weights(view, pool)
    for weights in (decoded_model(view, view.final), usual):
        network.load(weights)
        found.append(losses(network, pool))
    final, reference = (each.reshape(len(candidates), -1).mean(axis=1) for each in found)
    predictors = np.stack([np.ones_like(reference), reference], axis=1)
    return predictors @ np.linalg.lstsq(predictors, final)[0] - final


def _reference_weights(view: View, pool: Records) -> np.ndarray:
    """Replay the run from the same start without noise, on shadow clients dealt from the pool."""
    setting, stream = view.setting, view.streams.numpy("shadow clients")
    recipe = setting.recipes[0].without_noise()
    size = min(round(np.mean(setting.client_sizes)), len(pool))
    cohort = max(1, round(setting.strategy.fraction * len(setting.client_sizes)))
    in_turns = setting.traits.takes_turns
    # An average gains little from more clients than the pool can fill.
    count = cohort if in_turns else min(cohort, len(pool) // size)
    dealt = [stream.permutation(len(pool)).astype(np.int32) for _ in range(setting.rounds)]

    def shadows(number: int) -> list[ShadowClient]:
        return [
            ShadowClient(
                records=pool.take(rows),
                recipe=recipe,
                share=1 / count,
                training_streams=view.streams.child("shadow", number - 1, shadow),
                defence_streams=view.streams.child("shadow", number - 1, shadow),
            )
            for shadow, rows in enumerate(np.resize(dealt[number - 1], (count, size)))
        ]

    return train_reference(view, shadows, count)
