"""What clients keep between turns, on disk, so that memory does not grow with their number."""

import os
from pathlib import Path

from flwr.app import RecordDict


class ClientStates:
    """Each save makes a new file, so the files that a checkpoint names stay as they were."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._versions: dict[int, int] = {}
        self._committed: dict[int, int] = {}

    def load(self, client: int) -> bytes | None:
        version = self._versions.get(client)
        return None if version is None else self._path(client, version).read_bytes()

    def save(self, client: int, state: bytes) -> None:
        previous = self._versions.get(client, 0)
        self._folder.mkdir(parents=True, exist_ok=True)
        self._path(client, previous + 1).write_bytes(state)
        self._versions[client] = previous + 1
        if previous != self._committed.get(client):
            self._path(client, previous).unlink(missing_ok=True)

    def flush(self) -> dict[int, int]:
        """Make the newest files durable, and name them for a checkpoint."""
        for client, version in self._versions.items() - self._committed.items():
            with self._path(client, version).open("r+b") as file:
                os.fsync(file.fileno())
        return dict(self._versions)

    def commit(self, versions: dict[int, int]) -> None:
        """A checkpoint now names these versions, so the earlier ones can go."""
        for client, version in self._committed.items() - versions.items():
            self._path(client, version).unlink(missing_ok=True)
        self._versions, self._committed = dict(versions), dict(versions)

    def holds(self, versions: dict[int, int]) -> bool:
        return all(self._path(*entry).exists() for entry in versions.items())

    def _path(self, client: int, version: int) -> Path:
        return self._folder / f"{client}.{version}"


def encode_state(state: RecordDict) -> bytes:
    from flwr.common.serde import recorddict_to_proto

    return recorddict_to_proto(state).SerializeToString()


def decode_state(data: bytes) -> RecordDict:
    from flwr.common.serde import recorddict_from_proto
    from flwr.proto.recorddict_pb2 import RecordDict as RecordDictProto

    return recorddict_from_proto(RecordDictProto.FromString(data))
