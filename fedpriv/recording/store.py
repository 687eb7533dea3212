"""One observer's sightings, appended to a file of their own and mapped back without copying."""

import mmap
import os
from pathlib import Path
from typing import Any

import numpy as np

from fedpriv.mechanisms import Upload
from fedpriv.storage import checksum, checksum_of_file
from fedpriv.threat import Sighting

_BUFFER_BYTES = 1 << 16  # small sightings are written together


class SightingLog:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._entries: list[dict[str, Any]] = []
        self._written = 0
        self._waiting: list[memoryview | bytes] = []
        self._end = 0
        self._checksum = 0

    def append(self, sighting: Sighting) -> None:
        vector = sighting.vector
        entry: dict[str, Any] = {
            "round": sighting.round,
            "kind": sighting.kind,
            "clients": list(sighting.clients),
            "offset": self._end,
            "count": len(vector.values),
            "size": vector.size,
            "sparse": vector.indices is not None,
        }
        if sighting.sent is not None:
            entry["sent"] = len(sighting.sent)
        if sighting.announced:
            entry["announced"] = dict(sighting.announced)
        self._entries.append(entry)
        arrays = [np.ascontiguousarray(vector.values, dtype=np.float32)]
        arrays += [
            np.ascontiguousarray(a, np.int32)
            for a in (vector.indices, sighting.sent)
            if a is not None
        ]
        for each in arrays:
            self._end += each.nbytes
            self._checksum = checksum(each.data, self._checksum)
        if self._end - self._written < _BUFFER_BYTES:
            self._waiting += [each.tobytes() for each in arrays]
        else:
            self._waiting += [each.data for each in arrays]
            self._write()

    def read(self) -> list[Sighting]:
        """Read-only arrays over a mapping of the file. They hold no reference to its path."""
        self._write()
        data: mmap.mmap | bytes = b""
        if self._end:
            with self.path.open("rb") as file:
                data = mmap.mmap(file.fileno(), self._end, access=mmap.ACCESS_READ)
        return [_sighting(entry, data) for entry in self._entries]

    def flush(self) -> dict[str, Any]:
        """Make the log durable, and describe it for a checkpoint."""
        self._write()
        if self._end:
            with self.path.open("r+b") as file:
                os.fsync(file.fileno())
        return {"end": self._end, "checksum": self._checksum, "entries": list(self._entries)}

    def restore(self, state: dict[str, Any]) -> None:
        self._written = self._end = state["end"]
        self._entries = state["entries"]
        if "checksum" in state:
            self._checksum = state["checksum"]
        else:
            self._checksum = checksum_of_file(self.path, 0, self._end) or 0
        self.read()  # so that entries which describe nothing in the file fail before training

    def is_intact(self, state: dict[str, Any]) -> bool:
        """Whether the file still has all that a checkpoint describes."""
        if not state["end"]:
            return True
        found = checksum_of_file(self.path, 0, state["end"])
        return found is not None and found == state.get("checksum", found)

    def _write(self) -> None:
        if not self._waiting:
            return
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.touch()
        with self.path.open("r+b") as file:
            file.seek(self._written)  # over whatever an interrupted run wrote after its checkpoint
            file.writelines(self._waiting)
        self._written, self._waiting = self._end, []


def _sighting(entry: dict[str, Any], data: mmap.mmap | bytes) -> Sighting:
    count, offset = entry["count"], entry["offset"]
    values = np.frombuffer(data, np.float32, count, offset)
    indices = np.frombuffer(data, np.int32, count, offset + 4 * count) if entry["sparse"] else None
    after = offset + 4 * count * (1 + entry["sparse"])
    return Sighting(
        round=entry["round"],
        kind=entry["kind"],
        clients=tuple(entry["clients"]),
        vector=Upload(values=values, indices=indices, size=entry["size"]),
        sent=np.frombuffer(data, np.int32, entry["sent"], after) if "sent" in entry else None,
        announced=dict(entry.get("announced", {})),
    )
