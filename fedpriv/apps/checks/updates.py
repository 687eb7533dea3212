"""Test the clipping of a client's whole update."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fedpriv.apps.checks.outcomes import Outcome
from fedpriv.apps.checks.replays import Replay, Replays
from fedpriv.apps.watching.observations import Change

EXTREMES = (Change(scale=30), Change(scale=-1000, label_shift=2), Change(scale=1e5))
_WHOLE = "Take the L2 norm over all arrays of the update, and scale them all by one factor."


@dataclass(frozen=True)
class UpdateSize:
    parts: list[float]
    """Each array's norm."""

    @property
    def norm(self) -> float:
        return float(np.linalg.norm(self.parts))


def update_size(values: Sequence[np.ndarray], start: Sequence[np.ndarray] | None) -> UpdateSize:
    """The arrays may be the new model or the update itself, so the smaller reading counts."""
    readings = [[float(np.linalg.norm(each.astype(np.float64))) for each in values]]
    if start is not None and [each.shape for each in start] == [each.shape for each in values]:
        pairs = zip(values, start, strict=True)
        readings.append([float(np.linalg.norm(a.astype(np.float64) - b)) for a, b in pairs])
    return min(map(UpdateSize, readings), key=lambda size: size.norm)


def clipping_outcome(
    sizes: Sequence[UpdateSize], clip_norm: float, place: str, turn: str, unclipped: str = _WHOLE
) -> Outcome:
    worst = max(sizes, key=lambda size: size.norm)
    ratio = worst.norm / clip_norm
    measured = f"An update has a norm of {worst.norm:.3g}, and the clip norm is {clip_norm:.3g}."
    if ratio > 1.01:
        if max(worst.parts) <= 1.01 * clip_norm:
            cause, remedy = f"Each tensor is clipped alone. {measured}", _WHOLE
        else:
            cause, remedy = f"The update is not clipped as stated. {measured}", unclipped
        return Outcome("sensitivity", "failed", cause, remedy, place, turn, ratio)
    if ratio < 0.5:
        cause = f"No records could be found that fill the clip norm. {measured}"
        return Outcome(
            "sensitivity",
            "not_checked",
            cause,
            "Declare the norm that the code clips to.",
            place,
            turn,
        )
    cause = f"On records of all sizes, an update reaches {ratio:.3f} of the clip norm."
    return Outcome("sensitivity", "passed", cause, size=ratio, topic="update")


def update_outcomes(replays: Replays, neighbours: Sequence[Replay]) -> Iterator[Outcome]:
    """For noise that a client adds to its whole update."""
    versions = [
        each for each in (replays.clean, *neighbours) if each.course == replays.clean.course
    ]
    for number in replays.numbers:
        release, turn = replays.first.releases[number], replays.turn_of(number).title
        sizes = [update_size(each.values(number), each.releases[number].start) for each in versions]
        if (mechanism := release.mechanism) is None:
            cause = (
                "The app adds Gaussian noise to its update by its own code, and no mechanism is "
                f"declared. The noise's deviation is {replays.noise[number].deviation:.3g}, and "
                f"the largest update has a norm of {max(size.norm for size in sizes):.3g}."
            )
            remedy = "Declare it: --mechanism local_dp, --clip-norm and --noise-multiplier."
            yield Outcome("sensitivity", "not_checked", cause, remedy, release.place, turn)
            continue
        outcome = clipping_outcome(sizes, mechanism.clip_norm, release.place, turn)
        if outcome.status == "not_checked" and not mechanism.is_declared:
            cause = f"No update exceeded the norm that {mechanism.name} clips to."
            outcome = Outcome("sensitivity", "passed", cause, topic="update")
        yield outcome
