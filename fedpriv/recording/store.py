"""One observer's sightings, appended to a file of their own and mapped back without copying."""

import mmap
import os
from pathlib import Path
from typing import Any

import numpy as np

from fedpriv.mechanisms import Upload
from fedpriv.threat import Sighting


class Tape:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._entries: list[dict[str, Any]] = []
        self._end = 0

    def append(self, sighting: Sighting) -> None:
        vector = sighting.vector
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._path.touch()
        with self._path.open("r+b") as file:
            file.seek(self._end)  # over whatever an interrupted run wrote after its checkpoint
            file.write(np.ascontiguousarray(vector.values, dtype=np.float32).data)
            if vector.indices is not None:
                file.write(np.ascontiguousarray(vector.indices, dtype=np.int32).data)
            end = file.tell()
        self._entries.append(
            {
                "round": sighting.round,
                "kind": sighting.kind,
                "clients": list(sighting.clients),
                "offset": self._end,
                "count": len(vector.values),
                "size": vector.size,
                "sparse": vector.indices is not None,
            }
        )
        self._end = end

    def read(self) -> list[Sighting]:
        """Read-only arrays over an anonymous mapping: they do not even lead to the file's name."""
        data: mmap.mmap | bytes = b""
        if self._end:
            with self._path.open("rb") as file:
                data = mmap.mmap(file.fileno(), self._end, access=mmap.ACCESS_READ)
        return [_sighting(entry, data) for entry in self._entries]

    def flush(self) -> dict[str, Any]:
        """Make the tape durable, and describe it for a checkpoint."""
        if self._end:
            with self._path.open("r+b") as file:
                os.fsync(file.fileno())
        return {"end": self._end, "entries": list(self._entries)}

    def restore(self, state: dict[str, Any]) -> None:
        self._end, self._entries = state["end"], state["entries"]

    def holds(self, state: dict[str, Any]) -> bool:
        return not state["end"] or (
            self._path.exists() and self._path.stat().st_size >= state["end"]
        )


def _sighting(entry: dict[str, Any], data: mmap.mmap | bytes) -> Sighting:
    count, offset = entry["count"], entry["offset"]
    values = np.frombuffer(data, np.float32, count, offset)
    indices = np.frombuffer(data, np.int32, count, offset + 4 * count) if entry["sparse"] else None
    return Sighting(
        round=entry["round"],
        kind=entry["kind"],
        clients=tuple(entry["clients"]),
        vector=Upload(values=values, indices=indices, size=entry["size"]),
    )
