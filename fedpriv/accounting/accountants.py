"""The five accountants, from noise to ε and back. The tight one always has the last word."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from fedpriv.accounting.errors import require
from fedpriv.accounting.events import GaussianEvent
from fedpriv.accounting.gaussian import gaussian_deltas, gaussian_epsilon
from fedpriv.accounting.loss_distribution import loss_distributions
from fedpriv.accounting.pairs import Composition, Step, compose, unsampled_shift
from fedpriv.accounting.renyi import divergences, renyi_ceiling, renyi_deltas, renyi_epsilon
from fedpriv.accounting.search import least_noise
from fedpriv.accounting.tradeoff import EPSILONS

ACCOUNTANTS = ("prv", "rdp", "zcdp", "advanced", "naive")
_SMALLEST_DELTA = 1e-200
_LARGEST_REACH = 2000.0
_MOST_STEPS = 10**9
_MARGIN = 1 + 5e-4  # far more than floating-point error, and too little to change a decision


@dataclass(frozen=True)
class Bound:
    """An ε, the accountant that really gave it, and why if that is not the one asked for."""

    epsilon: float
    accountant: str
    note: str = ""


def check_settings(delta: float, accountant: str) -> None:
    require(_SMALLEST_DELTA <= delta < 1, "delta", delta, f"below 1, and {_SMALLEST_DELTA} or more")
    require(accountant in ACCOUNTANTS, "accountant", accountant, f"one of {', '.join(ACCOUNTANTS)}")


@lru_cache(maxsize=16384)
def account(steps: Composition, delta: float, accountant: str) -> Bound:
    tight = _tight(steps, delta)
    if not _applies(accountant, steps):
        return tight
    loose = renyi_epsilon(steps, delta) if accountant == "rdp" else _paper(steps, delta, accountant)
    if loose >= tight.epsilon:
        return Bound(loose, accountant)
    note = (
        f"The {accountant} accountant gives less than the tight one for these steps, "
        f"so the {tight.accountant} accountant's ε is shown."
    )
    return Bound(tight.epsilon, tight.accountant, note)


def ceiling(steps: Composition, delta: float, accountant: str) -> float:
    """A quick, valid ε that is no smaller than what `account` would give."""
    renyi = renyi_ceiling(steps, delta)
    tight = _tight(steps, delta).epsilon if _is_unsampled(steps) else _MARGIN * renyi
    if not _applies(accountant, steps):
        return tight
    return max(tight, renyi if accountant == "rdp" else _paper(steps, delta, accountant))


@lru_cache(maxsize=2048)
def profile(steps: Composition) -> np.ndarray:
    """δ at each of `EPSILONS`, the larger of the two directions."""
    unsampled = gaussian_deltas(unsampled_shift(steps), EPSILONS)
    if _is_unsampled(steps):
        return unsampled
    bounds = [unsampled]
    distributions = loss_distributions(steps) if _fits_grid(steps) else []
    if distributions:
        bounds.append(np.max([each.deltas(EPSILONS) for each in distributions], axis=0))
    if not distributions or any(each.coarse for each in distributions):
        bounds.append(renyi_deltas(divergences(steps), EPSILONS))
    return np.min(bounds, axis=0)


@lru_cache(maxsize=4096)
def noise_for_epsilon(
    target_epsilon: float,
    *,
    sample_rate: float,
    steps: int,
    delta: float,
    accountant: str,
    sensitivity: float = 1.0,
) -> float:
    """The larger of the noise multipliers that the chosen and the tight accountant ask for.

    With no steps, it is the noise for one, so that nothing is ever planned without noise.
    """
    check_settings(delta, accountant)
    require(0 < target_epsilon < math.inf, "target_epsilon", target_epsilon, "finite and above 0")
    event = GaussianEvent(
        mechanism="dp_sgd",
        noise_multiplier=1.0,
        sensitivity=sensitivity,
        sample_rate=sample_rate,
        steps=steps or 1,
    )

    def epsilon(noise_multiplier: float) -> float:
        step = Step(event.sensitivity / noise_multiplier, event.sample_rate)
        return account(compose([(step, event.steps)]), delta, accountant).epsilon

    # The search starts from the central limit theorem's estimate.
    tail = 0.8 * math.sqrt(-2 * math.log(delta))
    shift = math.sqrt(tail**2 + 2 * min(target_epsilon, 1e12)) - tail
    spread = max(shift / max(sample_rate, 1e-12), 1e-12) ** 2 / event.steps
    return least_noise(epsilon, target_epsilon, sensitivity / math.sqrt(math.log1p(spread)))


def _applies(accountant: str, steps: Composition) -> bool:
    """The looser accountants know only one sampled member, added or removed."""
    simple = all(s.sample_rate == 1 or (s.members == 1 and not s.replace) for s, _ in steps)
    return accountant != "prv" and simple and bool(steps)


def _is_unsampled(steps: Composition) -> bool:
    return all(step.sample_rate == 1 for step, _ in steps)


def _fits_grid(steps: Composition) -> bool:
    taken = sum(count for _, count in steps)
    return taken <= _MOST_STEPS and all(step.reach <= _LARGEST_REACH for step, _ in steps)


@lru_cache(maxsize=16384)
def _tight(steps: Composition, delta: float) -> Bound:
    if _is_unsampled(steps):
        return Bound(_MARGIN * gaussian_epsilon(unsampled_shift(steps), delta), "prv")
    distributions = loss_distributions(steps, delta) if _fits_grid(steps) else []
    epsilon = _MARGIN * max((each.epsilon(delta) for each in distributions), default=math.inf)
    if math.isfinite(epsilon) and not any(each.coarse for each in distributions):
        return Bound(epsilon, "prv")
    renyi = renyi_epsilon(steps, delta)
    if renyi < epsilon:
        note = "These steps are beyond the prv accountant's grid, so it fell back to rdp."
        return Bound(renyi, "rdp", note)
    note = "The prv accountant fell back to a coarser grid: ε is valid, but may not be the least."
    return Bound(epsilon, "prv", note if epsilon > 0 else "")


def _paper(steps: Composition, delta: float, accountant: str) -> float:
    """The formulas of Jayaraman and Evans (2019), solved for ε. They count epochs, not steps."""
    epochs = [(step.reach, step.sample_rate * count) for step, count in steps]
    total = sum(count for _, count in epochs)
    squares = sum(count * reach * reach for reach, count in epochs)
    if accountant == "naive":
        tail = max(math.log(1.25 * total / delta), 0)
        return sum(count * reach for reach, count in epochs) * math.sqrt(2 * tail)
    if accountant == "advanced":
        spread = squares * max(math.log(2.5 * total / delta), 0)
        return 2 * spread + 2 * math.sqrt(spread * math.log(2 / delta))
    return squares / 2 + 2 * math.sqrt(squares / 2 * -math.log(delta))
