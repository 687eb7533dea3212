"""A folder's index: its format, what it holds, and the checksum of each of its files."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from fedpriv.errors import InputError
from fedpriv.storage import checksum, checksum_of_file, write_atomically

FORMAT = 1
INDEX = "index.json"

Origin = Sequence[str]
"""Digests of what a run was trained from, which tie the folders of its recording together. Two
origins are the same if they have a digest in common."""


class DamagedError(InputError):
    """A file of a recording is gone, does not match its checksum, or is from another run."""

    def __init__(self, path: Path, state: str | None = None) -> None:
        self.fault = f"{path} is {state or ('damaged' if path.exists() else 'gone')}"
        super().__init__(
            f"{self.fault}, so the recording cannot be used. Copy it again, or record it again: "
            "run its `fedpriv simulate` command with --resume."
        )


def write_index(folder: Path, content: dict[str, Any], files: Iterable[str]) -> None:
    """Call this last: a folder without an index counts as not there."""
    content = {**content, "files": {name: checksum_of_file(folder / name) for name in files}}
    stored = {"format": FORMAT, "checksum": _checksum_of(content), "content": content}
    write_atomically(folder / INDEX, json.dumps(stored))


def read_index(folder: Path) -> dict[str, Any]:
    """Raises DamagedError, or InputError for a later release's format."""
    path = folder / INDEX
    try:
        stored = json.loads(path.read_bytes())
        version = stored["format"]
        is_whole = version == FORMAT and stored["checksum"] == _checksum_of(stored["content"])
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        raise DamagedError(path) from None
    if version != FORMAT:
        raise InputError(
            f"{path} has format {version!r}, and this release reads {FORMAT}. Upgrade fedpriv."
        )
    if not is_whole:
        raise DamagedError(path)
    return dict(stored["content"])


def verified(folder: Path, index: dict[str, Any], name: str) -> Path:
    """The path of one of the index's files. Raises DamagedError unless it is as it was written."""
    found = checksum_of_file(folder / name)
    if found is None or found != index["files"].get(name):
        raise DamagedError(folder / name)
    return folder / name


def _checksum_of(content: dict[str, Any]) -> int:
    return checksum(json.dumps(content).encode())
