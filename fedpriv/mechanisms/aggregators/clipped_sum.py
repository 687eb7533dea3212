"""What the mechanisms of participant-level DP share: clipped updates, summed with equal weights."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fedpriv.accounting import Event
from fedpriv.mechanisms.aggregators.adaptive import AdaptiveClipping
from fedpriv.mechanisms.aggregators.base import Aggregator, Announcement, Sampling, State
from fedpriv.mechanisms.client_dp import clipped
from fedpriv.mechanisms.upload import Upload
from fedpriv.scenario.schema import ClientDpConfig
from fedpriv.streams import Streams

CLIP_NORM = "clip_norm"
"""Under adaptive clipping: the round's clip norm, in the state and in the announcement."""


@dataclass(frozen=True, kw_only=True)
class ClippedSum(Aggregator):
    """A subclass adds the noise, to the sum and to the count of adaptive clipping."""

    clip_norm: float
    """Under adaptive clipping, that of the first round."""
    noise_multiplier: float
    """The one that is booked. It pays for the updates and the count together."""
    expected_cohort: float
    adaptive: AdaptiveClipping | None = None

    def clip_norm_in(self, announced: Announcement) -> float:
        return announced[CLIP_NORM] if self.adaptive else self.clip_norm

    @property
    def update_multiplier(self) -> float:
        """The deviation of the noise on the sum of the updates, in the round's clip norms."""
        return self.adaptive.update_multiplier if self.adaptive else self.noise_multiplier

    def announce(self, state: State) -> Announcement:
        return {CLIP_NORM: float(state.get(CLIP_NORM, self.clip_norm))} if self.adaptive else {}

    def prepare(
        self, upload: Upload, announced: Announcement, streams: Streams
    ) -> tuple[Upload, tuple[Event, ...]]:
        """An honest client clips, so that it shows the server no more than is used."""
        clip_norm = self.clip_norm_in(announced)
        bounded = clipped(upload, clip_norm)
        if self.adaptive:
            bounded = replace(bounded, count=self.adaptive.count(upload.norm(), clip_norm))
        return bounded, ()

    def weight(self, records: int) -> float:
        return 1

    def divisor(self, total_weight: float) -> float:
        """The real cohort's size may be secret, so the expected size divides."""
        return self.expected_cohort

    def _adapted(self, state: State, noised_count: float) -> State:
        assert self.adaptive is not None
        clip_norm = self.adaptive.next_clip_norm(self.announce(state)[CLIP_NORM], noised_count)
        return {**state, CLIP_NORM: np.array(clip_norm)}


def clipping_options(
    config: ClientDpConfig, noise_multiplier: float, cohort: float, sampling: Sampling
) -> dict[str, Any]:
    """The fields of a `ClippedSum`, from the scenario's keys."""
    return {
        "clip_norm": config.clip_norm,
        "noise_multiplier": noise_multiplier,
        "expected_cohort": cohort,
        "adaptive": config.adaptive
        and AdaptiveClipping.plan(config.adaptive, noise_multiplier, cohort, sampling.dropout),
    }
