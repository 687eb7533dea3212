"""What an attack that sets `Watch.windows` is shown: each window's mean, once for each turn."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Literal, NamedTuple, overload

import numpy as np

from fedpriv.mechanisms import Upload
from fedpriv.threat import Sighting


class Receipt(NamedTuple):
    """An upload or a sum that the server saw, without its values."""

    round: int
    kind: Literal["upload", "sum"]
    clients: tuple[int, ...]

    @staticmethod
    def of(sighting: Sighting) -> "Receipt":
        kind: Literal["upload", "sum"] = "sum" if sighting.kind == "sum" else "upload"
        return Receipt(sighting.round, kind, sighting.clients)


@dataclass(frozen=True, eq=False)
class Window:
    """One victim's turns in one part of the run."""

    receipts: Sequence[Receipt]
    sums: Callable[[], np.ndarray]
    """Gives two rows: the sum of the models that the turns began from, and that of the uploads."""


def window_of(round_number: int, windows: int, rounds: int) -> int:
    return (round_number - 1) * windows // max(rounds, 1)


def add_turn(sums: np.ndarray, start: np.ndarray, upload: Upload) -> None:
    sums[0] += start
    sums[1] += upload.dense()


def windows_in(
    sightings: Iterable[Sighting], initial: np.ndarray, windows: int, rounds: int
) -> list[Window]:
    """The windows of one victim's downloads and uploads, where those were kept one by one."""
    turns, start = [], initial
    for sighting in sightings:
        if sighting.kind == "download":
            start = sighting.vector.values
        else:
            turns.append((start, sighting))
            start = initial
    parts = groupby(turns, lambda turn: window_of(turn[1].round, windows, rounds))
    return [
        Window([Receipt.of(upload) for _, upload in part], partial(_summed, part))
        for part in (list(part) for _, part in parts)
    ]


def _summed(turns: Sequence[tuple[np.ndarray, Sighting]]) -> np.ndarray:
    sums = np.zeros((2, len(turns[0][0])), dtype=np.float32)
    for start, upload in turns:
        add_turn(sums, start, upload.vector)
    return sums


class MeanSightings(Sequence[Sighting]):
    """A download and an upload for each turn, which hold the means of the turn's window.

    They are worked out when they are read, so only one window is in memory.
    """

    def __init__(self, windows: Sequence[Window]) -> None:
        self._turns = [(each, turn) for each in windows for turn in range(len(each.receipts))]
        self._open: tuple[Window, np.ndarray, np.ndarray] | None = None

    def __len__(self) -> int:
        return 2 * len(self._turns)

    @overload
    def __getitem__(self, index: int) -> Sighting: ...

    @overload
    def __getitem__(self, index: slice) -> tuple[Sighting, ...]: ...

    def __getitem__(self, index: int | slice) -> Sighting | tuple[Sighting, ...]:
        if isinstance(index, slice):
            return tuple(self[each] for each in range(len(self))[index])
        (window, turn), row = self._turns[index // 2], index % 2
        if self._open is None or self._open[0] is not window:
            self._open = window, *_shares(window.sums(), len(window.receipts))
        _, mean, last = self._open
        receipt = window.receipts[turn]
        return Sighting(
            round=receipt.round,
            kind=receipt.kind if row else "download",
            clients=receipt.clients,
            vector=Upload.whole((last if turn == len(window.receipts) - 1 else mean)[row]),
        )


def _shares(sums: np.ndarray, turns: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean, and what the last turn holds in its place: the mean plus the others' rounding.

    Added up in order, the turns then give `sums` to the last bit, as the single uploads do. The
    subtraction is exact, since its two sides are within a factor of two (Sterbenz's lemma).
    """
    mean, others = sums / np.float32(turns), np.zeros_like(sums)
    for _ in range(turns - 1):
        others += mean
    last = np.subtract(sums, others, out=others)
    mean.flags.writeable = last.flags.writeable = False
    return mean, last
