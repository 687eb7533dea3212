"""The ROC curve of an attack's saved scores, and the ε that it rules out."""

import math
from dataclasses import dataclass

import numpy as np

from fedpriv.report.run.files import AttackFiles
from fedpriv.results import AttackResult

_TRIED_FPR = (0.0, 0.001, 0.01, 0.05, 0.2, 0.5)


@dataclass(frozen=True, eq=False)
class Roc:
    """How many non-members and members each threshold accepts, from none to all."""

    false: np.ndarray
    true: np.ndarray

    @property
    def fpr(self) -> np.ndarray:
        return self.false / self.false[-1]

    @property
    def tpr(self) -> np.ndarray:
        return self.true / self.true[-1]


def read_roc(files: AttackFiles) -> Roc | None:
    columns = files.numbers("scores", "member", "score")
    if columns is None or set(columns[0]) != {0, 1} or np.isnan(columns).any():
        return None
    member, score = columns[:, np.argsort(-columns[1], kind="stable")]
    # No threshold can part tied scores.
    ends = np.append(score[1:] != score[:-1], True)
    return Roc(np.append(0, np.cumsum(1 - member)[ends]), np.append(0, np.cumsum(member)[ends]))


def epsilon_from_roc(roc: Roc, delta: float) -> float:
    """A 95% lower bound from TPR ≤ e^ε FPR + δ, allowing for the thresholds that are tried."""
    from scipy.special import betaincinv

    tail = 0.05 / (2 * len(_TRIED_FPR))
    best = 0.0
    for index in np.searchsorted(roc.fpr, _TRIED_FPR, side="right") - 1:
        true, false = roc.true[index], roc.false[index]
        tpr = betaincinv(true, roc.true[-1] - true + 1, tail) if true else 0.0
        fpr = betaincinv(false + 1, roc.false[-1] - false, 1 - tail)
        if tpr > delta:
            best = max(best, math.log((tpr - delta) / fpr))
    return best


def epsilon_from_auc(attack: AttackResult, delta: float) -> float:
    """A lower bound from the interval's low end, since AUC ≤ 1 − (1 − δ)² / (1 + e^ε)."""
    low = min(attack.interval[0], 1 - 1e-9) if attack.interval else 0.0
    return math.log(max(1.0, (1 - delta) ** 2 / (1 - low) - 1))
