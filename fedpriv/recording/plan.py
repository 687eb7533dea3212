"""Before training: in which form each capture is kept, and how many bytes that takes."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedpriv.federation.experiment import Experiment
from fedpriv.recording.capture import Capture, by_watch
from fedpriv.recording.windows import window_of
from fedpriv.threat import Threat, Watch

_VALUE_BYTES = 4  # of a float32 value, and of an int32 coordinate


@dataclass(frozen=True)
class Size:
    """The bytes of some vectors, and what a checkpoint has to list of them."""

    bytes: int = 0
    vectors: int = 0
    clients_named: int = 0

    def __add__(self, other: "Size") -> "Size":
        return Size(
            self.bytes + other.bytes,
            self.vectors + other.vectors,
            self.clients_named + other.clients_named,
        )


@dataclass(frozen=True)
class RecordingPlan:
    """An attack's view is the same in either form, so the smaller is chosen."""

    experiment: Experiment
    captures: Collection[Capture]
    coordinates: int | None = None
    """How many of each vector's coordinates are kept, under a `Projection`."""

    @cached_property
    def summed(self) -> tuple[Capture, ...]:
        """The captures of which only each window's sums are kept. The rest are logged."""
        if self.coordinates is not None:
            return ()
        averaged = [each for each in self.captures if each.is_averaged(self.experiment.defences)]
        if not averaged:
            return ()
        rest = set(self.captures).difference(averaged)
        logged = by_watch(each for each in rest if each.threat.server)
        chosen = tuple(each for each in dict.fromkeys(averaged) if not _covers(logged, each))
        is_smaller = self._size_with(chosen).bytes < self._size_with(()).bytes
        return chosen if is_smaller else ()

    def size(self) -> Size:
        """The most that the recording holds at once."""
        return self._size_with(self.summed)

    def _size_with(self, summed: Collection[Capture]) -> Size:
        if not self.experiment.traits.shares_model:
            return Size()
        total = self._sums(summed)
        logged = by_watch(set(self.captures).difference(summed))
        for threat in {threat for threat, _ in logged if not threat.is_public}:
            watches = {watch: logged[each, watch] for each, watch in logged if each == threat}
            total += self._server_log(watches) if threat.server else self._own_log(threat, watches)
        return total

    def _sums(self, captures: Collection[Capture]) -> Size:
        experiment, total = self.experiment, Size()
        sees_sums = experiment.aggregator.reveals == "sum"
        for (_, watch), victims in by_watch(captures).items():
            watched = self._mask(victims)
            latest = np.full(len(watched), -1)
            # A victim's open window is there twice: as the checkpoint has it, and as it is now.
            slots, turns, named = len(victims), 0, 0
            for number in self._rounds([watch]):
                cohort = self._cohort(number)
                seen = cohort[watched[cohort]]
                window = window_of(number, watch.windows or 1, experiment.rounds)
                slots += int(np.count_nonzero(latest[seen] != window))
                latest[seen] = window
                turns += len(seen)
                named += len(seen) * (len(cohort) if sees_sums else 1)
            total += Size(slots * 2 * self._whole, turns, named)
        return total

    def _server_log(self, watches: dict[Watch, set[int | None]]) -> Size:
        experiment, total = self.experiment, Size()
        masks = {
            watch: self._mask({None} if watch.uploads == "all" else victims)
            for watch, victims in watches.items()
            if watch.uploads != "none"
        }
        # The server's record of a partial download is a whole model, and the coordinates sent.
        share = experiment.strategy.download_fraction
        download = self._whole + (int(share * self._whole) if share < 1 else 0)
        for number in self._rounds(watches):
            if any(watch.models and watch.covers(number) for watch in watches):
                total += Size(self._whole, 1)
            active = [mask for watch, mask in masks.items() if watch.covers(number)]
            cohort = self._cohort(number) if active else np.empty(0, dtype=np.int64)
            seen = int(np.count_nonzero(np.any([mask[cohort] for mask in active], axis=0)))
            if not seen:
                continue
            if experiment.aggregator.reveals == "sum":
                total += Size(self._whole, 1, len(cohort))
            else:
                total += Size(seen * self._upload, seen, seen)
            if self.coordinates is None:
                turns = seen if experiment.traits.takes_turns else 1
                total += Size(turns * download, turns, len(cohort))
        return total

    def _own_log(self, threat: Threat, watches: Iterable[Watch]) -> Size:
        """A participant's downloads and uploads."""
        rounds = self._rounds(each for each in watches if each.models or each.uploads != "none")
        turns = sum(int(np.isin(self._cohort(each), threat.clients).sum()) for each in rounds)
        share = self.experiment.strategy.download_fraction
        download = int(2 * share * self._whole) if share < 1 else self._whole
        return Size(turns * (download + self._upload), 2 * turns, 2 * turns)

    @cached_property
    def _whole(self) -> int:
        return _VALUE_BYTES * (self.coordinates or self.experiment.network.size)

    @cached_property
    def _upload(self) -> int:
        """A sparse upload has a coordinate beside each value. A transform may make it dense."""
        defences = self.experiment.defences
        if defences.selective is None:
            return self._whole
        sparse = int(2 * defences.selective.upload_fraction * self._whole)
        return max(sparse, self._whole) if defences.own_defence else sparse

    def _rounds(self, watches: Iterable[Watch]) -> Iterable[int]:
        every, named = range(1, self.experiment.rounds + 1), [each.rounds for each in watches]
        if None in named:
            return every
        return sorted({number for rounds in named for number in rounds or () if number in every})

    def _cohort(self, round_number: int) -> np.ndarray:
        return np.array(self.experiment.schedule.cohort(round_number), dtype=np.int64)

    def _mask(self, victims: set[int | None]) -> np.ndarray:
        mask = np.full(len(self.experiment.sizes), None in victims)
        mask[[victim for victim in victims if victim is not None]] = True
        return mask


def _covers(logged: dict[tuple[Threat, Watch], set[int | None]], capture: Capture) -> bool:
    """Whether another attack has all of this capture's uploads logged anyway."""
    wanted = capture.watch.rounds
    return any(
        (watch.uploads == "all" or (watch.uploads == "victim" and victims & {None, capture.victim}))
        and (watch.rounds is None or (wanted is not None and wanted <= watch.rounds))
        for (_, watch), victims in logged.items()
    )
