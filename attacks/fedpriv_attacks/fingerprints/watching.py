"""Cut what an observer saw into a few windows of the run, over which the model changes little."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, cast

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from fedpriv.threat import (
    AttackOptions,
    Observer,
    Threat,
    Upload,
    View,
    Watch,
    observed_updates,
    received_uploads,
    watch_updates,
)

_WINDOWS = 7

Source = tuple[int, ...]
"""The clients behind an update: one, a cohort, or none where the observer cannot know."""


class WatchOptions(AttackOptions):
    rounds: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    """Watch only the first so many rounds, which saves disk space. By default all."""

    def watch(self, observer: str) -> Watch:
        return watch_updates(Threat.of(cast(Observer, observer), 0), "all", self.rounds)


@dataclass(frozen=True, eq=False)
class Window:
    weights: np.ndarray
    """The model in the middle of the window."""
    updates: dict[Source, list[Upload]]


def windows(view: View) -> Iterator[Window]:
    # Each window costs a pass over all known records, which is slow through a text model.
    most = 1 if view.network.task.reads_text else _WINDOWS
    return (_of_uploads if view.setting.threat.server else _of_models)(view, most)


def summed(uploads: Sequence[Upload]) -> Tensor:
    total = np.zeros(uploads[0].size, dtype=np.float32)
    for upload in uploads:
        upload.add_to(total, 1.0)
    return torch.from_numpy(total)


def _of_uploads(view: View, most: int) -> Iterator[Window]:
    rounds = defaultdict(list)
    for start, sighting in received_uploads(view):
        if sighting.clients:
            rounds[sighting.round].append((start, sighting))
    for numbers in _cut(sorted(rounds), most):
        seen = [each for number in numbers for each in rounds[number]]
        updates = defaultdict(list)
        for _, sighting in seen:
            updates[sighting.clients].append(sighting.vector)
        yield Window(seen[len(seen) // 2][0], updates)


def _of_models(view: View, most: int) -> Iterator[Window]:
    # Two passes, since a long run's differences would not fit in memory together.
    count = sum(1 for _ in observed_updates(view))
    updates = observed_updates(view)
    for numbers in _cut(list(range(count)), most):
        totals: dict[Source, np.ndarray] = defaultdict(lambda: np.zeros_like(view.initial))
        middle = view.initial
        for number, update in zip(numbers, updates, strict=False):
            totals[update.senders or ()] += update.change
            if number == numbers[len(numbers) // 2]:
                middle = update.start
        if view.setting.threat.is_public:
            middle = middle + totals[()] / 2
        yield Window(middle, {source: [Upload.whole(each)] for source, each in totals.items()})


def _cut(numbers: list[int], most: int) -> list[np.ndarray]:
    return np.array_split(numbers, min(len(numbers), most)) if numbers else []
