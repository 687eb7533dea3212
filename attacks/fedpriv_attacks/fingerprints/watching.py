"""Cut what an observer saw into a few stretches of the run, over which the model changes little."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from fedpriv.mechanisms import Upload
from fedpriv.threat import AttackOptions, View, Watch, observed_updates

_STRETCHES = 7

Source = tuple[int, ...]
"""The clients behind an update: one, a cohort, or none where the observer cannot know."""


class WatchOptions(AttackOptions):
    rounds: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    """Watch only the first so many rounds, which saves disk space. By default all."""

    def watch(self, observer: str) -> Watch:
        rounds = None if self.rounds is None else frozenset(range(1, self.rounds + 1))
        if observer == "server":
            return Watch(uploads="all", rounds=rounds)
        return Watch(models=True, rounds=rounds)


@dataclass(frozen=True, eq=False)
class Stretch:
    weights: np.ndarray
    """The model in the middle of the stretch."""
    updates: dict[Source, list[Upload]]


def stretches(view: View) -> Iterator[Stretch]:
    if view.setting.observer == "server":
        return _of_uploads(view)
    return _of_models(view)


def summed(uploads: Sequence[Upload]) -> Tensor:
    total = np.zeros(uploads[0].size, dtype=np.float32)
    for upload in uploads:
        upload.add_to(total, 1.0)
    return torch.from_numpy(total)


def _of_uploads(view: View) -> Iterator[Stretch]:
    rounds = defaultdict(list)
    start = view.initial
    for sighting in view.sightings:
        if sighting.kind == "download":
            start = sighting.vector.values
        elif sighting.kind != "model" and sighting.clients:
            rounds[sighting.round].append((start, sighting))
    for numbers in _cut(sorted(rounds)):
        seen = [each for number in numbers for each in rounds[number]]
        updates = defaultdict(list)
        for _, sighting in seen:
            updates[sighting.clients].append(sighting.vector)
        yield Stretch(seen[len(seen) // 2][0], updates)


def _of_models(view: View) -> Iterator[Stretch]:
    # Two passes, since a long run's differences would not fit in memory together.
    count = sum(1 for _ in observed_updates(view))
    updates = observed_updates(view)
    for numbers in _cut(list(range(count))):
        total, middle = np.zeros_like(view.initial), view.initial
        for number, update in zip(numbers, updates, strict=False):
            total += update.change
            if number == numbers[len(numbers) // 2]:
                middle = update.start
        if view.setting.observer == "public":
            middle = middle + total / 2
        yield Stretch(middle, {(): [Upload.whole(total)]})


def _cut(numbers: list[int]) -> list[np.ndarray]:
    return np.array_split(numbers, min(len(numbers), _STRETCHES)) if numbers else []
