"""The running sums of each victim's windows, on disk, so that memory does not grow with victims."""

import mmap
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fedpriv.recording.capture import Capture
from fedpriv.recording.windows import Receipt, Window, add_turn, window_of
from fedpriv.storage import checksum, checksum_of_file
from fedpriv.threat import Sighting


@dataclass
class _Sum:
    slot: int
    checksum: int = 0
    receipts: list[Receipt] = field(default_factory=list)


class WindowSums:
    """One file of equal slots, each with the two sums of one victim's window.

    A slot that a checkpoint names is never written to: its sums go on in another slot, and it is
    used again after the next checkpoint.
    """

    def __init__(
        self, path: Path, captures: Collection[Capture], initial: np.ndarray, rounds: int
    ) -> None:
        self.path, self._initial, self._rounds = path, initial, rounds
        self._slot_bytes = 2 * 4 * len(initial)
        self._sums: dict[Capture, dict[int, _Sum]] = {each: {} for each in captures}
        self._by_victim: dict[int | None, list[Capture]] = defaultdict(list)
        for capture in captures:
            self._by_victim[capture.victim].append(capture)
        self._starts: dict[Capture, np.ndarray] = {}
        self._slots = 0
        self._committed: set[int] = set()
        self._free: list[int] = []

    def wants(self, kind: str, round_number: int, clients: Sequence[int]) -> bool:
        return any(self._keeping(kind, round_number, clients))

    def add(self, sighting: Sighting) -> None:
        for capture in self._keeping(sighting.kind, sighting.round, sighting.clients):
            if sighting.kind == "download":
                self._starts[capture] = sighting.vector.values
            else:
                self._add_turn(capture, self._starts.pop(capture, self._initial), sighting)

    def read(self) -> dict[Capture, list[Window]]:
        """Read-only arrays over a mapping of the file. They hold no reference to its path."""
        data: mmap.mmap | bytes = b""
        if self._slots:
            with self.path.open("rb") as file:
                data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

        def reader(slot: int) -> Callable[[], np.ndarray]:
            size = len(self._initial)
            values = np.frombuffer(data, np.float32, 2 * size, slot * self._slot_bytes)
            return partial(values.reshape, 2, size)

        return {
            capture: [Window(tuple(each.receipts), reader(each.slot)) for each in sums.values()]
            for capture, sums in self._sums.items()
        }

    def flush(self) -> dict[str, Any]:
        """Make the sums durable, and describe them for a checkpoint."""
        if self._slots:
            with self.path.open("r+b") as file:
                os.fsync(file.fileno())
        return {
            capture.name: [
                [window, each.slot, each.checksum, list(each.receipts)]
                for window, each in sums.items()
            ]
            for capture, sums in self._sums.items()
        }

    def commit(self) -> None:
        """A checkpoint now names the present slots, so all others can be used again."""
        self._committed = {each.slot for sums in self._sums.values() for each in sums.values()}
        self._slots = max(self._committed, default=-1) + 1
        self._free = sorted(set(range(self._slots)) - self._committed, reverse=True)

    def is_intact(self, state: dict[str, Any]) -> bool:
        """Whether the file still has all that a checkpoint describes."""
        return all(
            checksum_of_file(self.path, slot * self._slot_bytes, self._slot_bytes) == expected
            for windows in state.values()
            for _, slot, expected, _ in windows
        )

    def restore(self, state: dict[str, Any]) -> None:
        for capture, sums in self._sums.items():
            for window, slot, stored, turns in state[capture.name]:
                receipts = [Receipt(number, kind, tuple(who)) for number, kind, who in turns]
                sums[window] = _Sum(slot, stored, receipts)
        self.commit()

    def _keeping(self, kind: str, round_number: int, clients: Sequence[int]) -> Iterator[Capture]:
        for client in clients if self._by_victim else ():
            for capture in self._by_victim.get(client, ()):
                if capture.keeps(kind, round_number, (client,)):
                    yield capture

    def _add_turn(self, capture: Capture, start: np.ndarray, upload: Sighting) -> None:
        window = window_of(upload.round, capture.watch.windows or 1, self._rounds)
        entry = self._sums[capture].get(window)
        sums = np.zeros((2, len(start)), dtype=np.float32)
        if not self._slots:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.write_bytes(b"")
        with self.path.open("r+b") as file:
            if entry is None:
                entry = self._sums[capture][window] = _Sum(self._new_slot())
            else:
                file.seek(entry.slot * self._slot_bytes)
                file.readinto(sums.data)
                if checksum(sums.data) != entry.checksum:
                    raise OSError(f"{self.path} was changed while the run was using it")
                if entry.slot in self._committed:
                    entry.slot = self._new_slot()
            add_turn(sums, start, upload.vector)
            file.seek(entry.slot * self._slot_bytes)
            file.write(sums.data)
        entry.checksum = checksum(sums.data)
        entry.receipts.append(Receipt.of(upload))

    def _new_slot(self) -> int:
        if self._free:
            return self._free.pop()
        self._slots += 1
        return self._slots - 1
