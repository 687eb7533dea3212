"""What clients keep between turns, on disk, so that memory does not grow with their number."""

import os
from pathlib import Path

from flwr.app import RecordDict

from fedpriv.storage import checksum, checksum_of_file


class ClientStates:
    """Each save makes a new file, so the files that a checkpoint names stay as they were."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._versions: dict[int, int] = {}
        self._committed: dict[int, int] = {}
        self.checksums: dict[int, int] = {}
        """By client: that of its newest file."""

    def load(self, client: int) -> bytes | None:
        if client not in self._versions:
            return None
        path = self._path(client, self._versions[client])
        state = path.read_bytes()
        if checksum(state) != self.checksums[client]:
            raise OSError(f"{path} was changed while the run was using it")
        return state

    def save(self, client: int, state: bytes) -> None:
        previous = self._versions.get(client, 0)
        self._folder.mkdir(parents=True, exist_ok=True)
        self._path(client, previous + 1).write_bytes(state)
        self._versions[client], self.checksums[client] = previous + 1, checksum(state)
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

    def damaged_files(self, versions: dict[int, int], checksums: dict[int, int]) -> list[Path]:
        """Those that a checkpoint names. A file without a checksum only has to be readable."""

        def is_intact(client: int, path: Path) -> bool:
            if client in checksums:
                return checksum_of_file(path) == checksums[client]
            try:
                return bool(decode_state(path.read_bytes()))
            except Exception:  # protobuf and Flower each have errors of their own
                return False

        paths = {client: self._path(client, version) for client, version in versions.items()}
        return [path for client, path in paths.items() if not is_intact(client, path)]

    def restore(self, versions: dict[int, int], checksums: dict[int, int]) -> None:
        self.commit(versions)
        self.checksums = checksums or {
            client: checksum(self._path(client, version).read_bytes())
            for client, version in versions.items()
        }
        named = {self._path(*entry) for entry in versions.items()}
        for path in set(self._folder.glob("*")) - named:
            path.unlink()  # written after the checkpoint, so it would only take up room

    def _path(self, client: int, version: int) -> Path:
        return self._folder / f"{client}.{version}"


def encode_state(state: RecordDict) -> bytes:
    from flwr.common.serde import recorddict_to_proto

    return recorddict_to_proto(state).SerializeToString()


def decode_state(data: bytes) -> RecordDict:
    from flwr.common.serde import recorddict_from_proto
    from flwr.proto.recorddict_pb2 import RecordDict as RecordDictProto

    return recorddict_from_proto(RecordDictProto.FromString(data))
