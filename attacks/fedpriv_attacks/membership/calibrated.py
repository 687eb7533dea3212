"""Scores that compare the target model with reference models."""

import numpy as np
from scipy import optimize, special

from fedpriv_attacks.membership.reference import References

_TINY = 1e-12
_RMIA_TEMPERATURE = 2.0
_RIDGE = 1e-3


def lira(margins: np.ndarray, references: References) -> np.ndarray:
    """Online LiRA (Carlini et al. 2022): a ratio of two Gaussians, with variances pooled."""
    inside, outside = (references.trained == side for side in (True, False))
    mean_in, mean_out = (references.margins.mean(axis=0, where=side) for side in (inside, outside))
    variance_in, variance_out = (
        references.margins.var(axis=0, where=side, ddof=1).mean() + _TINY
        for side in (inside, outside)
    )
    # From few models a record's gap is mostly noise, and a negative one would turn its score
    # upside down. So gaps are shrunk towards their mean (James and Stein), and kept positive.
    middle, gap = (mean_in + mean_out) / 2, mean_in - mean_out
    noise = (variance_in + variance_out) / (len(references.margins) / 2)
    gap = gap.mean() + max(0.0, 1 - noise / (gap.var() + _TINY)) * (gap - gap.mean())
    gap = np.maximum(gap, 1e-3 * gap.std())
    unlike_out = (margins - middle + gap / 2) ** 2 / variance_out + np.log(variance_out)
    unlike_in = (margins - middle - gap / 2) ** 2 / variance_in + np.log(variance_in)
    return (unlike_out - unlike_in) / 2


def rmia(margins: np.ndarray, references: References) -> np.ndarray:
    """Online RMIA (Zarifzadeh et al. 2024): the log of the target's confidence over the mean.

    The paper goes on to rank this ratio in a population, which keeps the order and adds ties.
    """
    usual = special.log_expit(references.margins / _RMIA_TEMPERATURE)
    mean = special.logsumexp(usual, axis=0) - np.log(len(usual))
    return special.log_expit(margins / _RMIA_TEMPERATURE) - mean


def shadow(margins: np.ndarray, references: References, labels: np.ndarray) -> np.ndarray:
    """Shadow models (Shokri et al. 2017): a classifier learns what members' outputs look like.

    It is logistic in powers of the confidence, and in the confidence beyond the class's usual.
    """
    seen = np.arcsinh(references.margins)
    centre, spread = seen.mean(), seen.std() + _TINY
    usual = np.bincount(labels, weights=seen.mean(axis=0))[labels] / np.bincount(labels)[labels]

    def features(values: np.ndarray) -> np.ndarray:
        # Clipped, since a polynomial turns wild outside the range that it was fitted on.
        level = (values.clip(seen.min(), seen.max()) - centre) / spread
        return np.stack([level**0, level, level**2, level**3, (values - usual) / spread], axis=-1)

    x = np.concatenate(features(seen))
    signs = np.where(references.trained.ravel(), 1.0, -1.0)

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        fits = signs * (x @ weights)
        loss = -special.log_expit(fits).mean() + _RIDGE * weights @ weights / 2
        return loss, -(signs * special.expit(-fits)) @ x / len(x) + _RIDGE * weights

    fitted = optimize.minimize(objective, np.zeros(x.shape[1]), jac=True, method="L-BFGS-B")
    return features(np.arcsinh(margins)) @ fitted.x
