"""Test that a release's noise is as large as stated, and the same whatever the records."""

from collections.abc import Iterator

import numpy as np

from fedpriv.apps.batches import steps_of
from fedpriv.apps.checks.noise import Noise
from fedpriv.apps.checks.outcomes import Outcome
from fedpriv.apps.checks.replays import Replay, Replays
from fedpriv.apps.watching.observations import Release

_CONSTANT = "Scale the noise by constants alone: the noise multiplier and a fixed clip norm."


def noise_outcome(release: Release, noise: Noise, turn: str) -> Outcome:
    """Where a step's unit is not known, its noise is tested together with its sensitivity."""
    mechanism, place = release.mechanism, release.place
    if not noise.deviation:
        cause = "The value that the app goes on with has no independent noise in it."
        remedy = (
            "Set a noise multiplier above 0, draw a number for each value, and go on with the "
            "noised result."
        )
        return Outcome("noise", "failed", cause, remedy, place, turn)
    if not noise.is_additive:
        cause = "The noised value is clipped, rounded or thinned before it can be read."
        remedy = "Clip before adding the noise. Audit the app with any later compression off."
        return Outcome("noise", "not_checked", cause, remedy, place, turn)
    if mechanism is None or mechanism.divisor is None:
        cause = (
            "Each value gets Gaussian noise of its own. Its size is tested with the sensitivity."
        )
        return Outcome("noise", "passed", cause, size=-np.inf, topic=release.kind)
    stated = mechanism.noise_multiplier * mechanism.clip_norm / mechanism.divisor
    cause = f"The noise's deviation is {noise.deviation:.4g}, where {stated:.4g} is stated."
    if noise.deviation * noise.tolerance < stated:
        remedy = "Give the noise a deviation of noise_multiplier × clip norm, before any division."
        return Outcome("noise", "failed", cause, remedy, place, turn, stated / noise.deviation)
    return Outcome("noise", "passed", cause, size=stated / noise.deviation, topic=release.kind)


def varying_noise(
    replays: Replays, clean: Replay | None, noised: Replay | None
) -> Iterator[Outcome]:
    """`clean` and `noised` had the same changed records, without and with the noise."""
    place, turn = replays.first.releases[0].place, replays.turns[0].title
    if clean and noised and clean.course == noised.course == replays.first.course:
        for number, noise in replays.noise.items():
            own = noise.distance(replays.first.values(number), noise.clean)
            other = noise.distance(noised.values(number), clean.values(number))
            if noise.is_additive and abs(other - own) > 0.02 * own:
                cause = (
                    f"The noise's size depends on the records: it changed {other / own:.3g}-fold."
                )
                yield Outcome("noise", "failed", cause, _CONSTANT, place, turn)
                break
    if replays.kind == "dp_sgd" and _follows_batch_size(replays):
        cause = (
            "Each step is divided by the size of its batch. That size depends on whether a record "
            "is there, and the noise's scale shows it."
        )
        remedy = "Divide by the expected batch size, which is the sample rate times the records."
        yield Outcome("noise", "failed", cause, remedy, place, turn)


def _follows_batch_size(replays: Replays) -> bool:
    steps = steps_of(replays.first.releases, replays.trained)
    sized = [(len(s.rows), each.deviation) for n, each in replays.noise.items() if (s := steps[n])]
    products = [size * deviation for size, deviation in sized if size and deviation]
    # Batches of a fixed size come in two sizes, and both are public.
    is_random = len({size for size, _ in sized if size}) > 2
    return is_random and bool(products) and max(products) < 1.005 * min(products)
