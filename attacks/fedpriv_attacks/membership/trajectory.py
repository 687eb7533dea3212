"""Follow each record through the run: did the victim's updates push on it?"""

from collections.abc import Iterator
from itertools import groupby

import numpy as np

from fedpriv.threat import Network, Records, View, observed_updates
from fedpriv.threat.membership import gradient_sizes, margins
from fedpriv_attacks.membership.alignment import Aligner
from fedpriv_attacks.membership.nudge import nudge_weights
from fedpriv_attacks.trials import probe_records, trial

WINDOWS = 8


def trajectory_scores(view: View, records: Records) -> np.ndarray | None:
    """The evidence summed over the run, or None if the observer saw no update of the victim."""
    network = view.network.clone()
    strata = network.task.strata(records.y)
    aligner = Aligner(network, records)
    evidence, nudge = [], None
    for middle, change in _windows(view):
        if view.setting.privacy.own_defence and not change.any():
            continue
        push = _standardised(aligner.cosines(middle, change), strata)
        start = middle - change / 2
        network.load(start)
        before, sizes = margins(network, records), gradient_sizes(network, records)
        if nudge is None:
            network.load(middle)
            nudge = nudge_weights(network, records, aligner.read, view.streams.numpy("nudge"))
        if nudge.any():
            network.load(start + nudge * change)
            moved = _standardised(margins(network, records) - before, strata)
            push += _nudge_share(np.count_nonzero(nudge) / network.trained_size) * moved
        # A record that is already fitted has little gradient, so its push says little.
        evidence.append(push * np.sqrt(sizes))
    return np.sum(evidence, axis=0) if evidence else None


def check_trajectory(network: Network) -> None:
    """Raise InputError unless the model gives the gradients that `trajectory_scores` takes."""
    with trial("method: trajectory", "Use method: loss.") as stream:
        records, weights = probe_records(network), network.weights.cpu().numpy().copy()
        aligner = Aligner(network, records)
        # With no change, the costly whitening is skipped.
        aligner.cosines(weights, np.zeros_like(weights))
        nudge_weights(network, records, aligner.read, stream)


def blind_spot(view: View) -> str | None:
    """Why seeing no update is no evidence of privacy, unless the protocol sends none."""
    setting = view.setting
    if not setting.traits.shares_model:
        return None
    always_chosen = (
        setting.rounds and setting.strategy.fraction == 1 and not setting.strategy.dropout
    )
    if setting.privacy.own_defence and always_chosen:
        return None  # The victim uploaded zeros. The judge tests whether the defence made them.
    return "The observer saw no update of the victim, so a low score is no evidence."


def _nudge_share(unread: float) -> float:
    """Evidence counts by its number of parameters, but either kind alone can show a leak."""
    return float(np.clip(unread / max(1 - unread, 1e-6) / 5, 0.2, 4))


def _windows(view: View) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The mean weights and mean update in each of a few windows, whatever the run's length."""
    rounds = max(1, view.setting.rounds)
    updates = observed_updates(view)
    for _, window in groupby(updates, lambda update: (update.round - 1) * WINDOWS // rounds):
        start, change, count = np.zeros_like(view.final), np.zeros_like(view.final), 0
        for update in window:
            start += update.start
            change += update.change
            count += 1
        yield (start + change / 2) / count, change / count


def _standardised(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Without each class's mean, which says nothing about membership, and at unit scale."""
    means = np.bincount(labels, weights=values) / np.bincount(labels).clip(min=1)
    centred = values - means[labels]
    return centred / max(centred.std(), 1e-30)
