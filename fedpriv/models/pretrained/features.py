"""Compute a frozen base's features of each record once, for all clones, workers and attacks.

A record goes through the base alone, or in a group of fixed size whose members do not affect each
other. So its features are the same to the last bit whichever batch, round or process asks first,
and the cache carries nothing from one record to another.
"""

import hashlib
import io
import os
import struct
import tempfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

_MAX_BYTES = 1 << 30  # past which the features of further records are computed each time
_HEADER = struct.Struct("<32sIII")  # the record's digest, rows, columns, and a CRC-32 of all


@dataclass(frozen=True)
class FeatureCache:
    """A handle only. No reference leads from it to the entries, so none from an attack's view."""

    function: str
    """Tells apart the bases, and the ways of running them."""
    group: int = 1
    """How many records go through the base together."""

    def __post_init__(self) -> None:
        _store()  # before the workers are forked

    def features(self, x: Tensor, compute: Callable[[Tensor], Tensor]) -> Tensor:
        """`compute(x)`, which gives each record one row or, if `group` is 1, any number of rows."""
        store = _store()
        start = hashlib.sha256(f"{self} {x.device.type} {x.dtype} {x.shape[1:]}".encode())
        keys = [_digest(start, record) for record in x.detach().cpu().contiguous().numpy()]
        found = {key: known for key in keys if (known := store.get(key)) is not None}
        missing = list({key: row for row, key in enumerate(keys) if key not in found}.values())
        for first in range(0, len(missing), self.group):
            rows = missing[first : first + self.group]
            with torch.no_grad():
                whole = compute(x[rows + rows[:1] * (self.group - len(rows))]).cpu().numpy()
            for row, values in zip(rows, np.split(whole, self.group), strict=False):
                found[keys[row]] = values.copy()
                store.add(keys[row], found[keys[row]])
        return torch.tensor(np.concatenate([found[key] for key in keys]), device=x.device)

    def __deepcopy__(self, memo: Any) -> "FeatureCache":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _joined, (self.function, self.group, *_store().address())


def _digest(start: Any, record: np.ndarray) -> bytes:
    digest = start.copy()
    digest.update(record.data)
    return digest.digest()


class _Store:
    """The entries of this process, and a log through which the processes of a run exchange theirs.

    The log is a file with no name, so nothing that is derived from a record outlasts the run.
    """

    def __init__(self, log: io.FileIO | None, tag: bytes) -> None:
        self._log, self._tag, self._read = log, tag, len(tag)
        self._entries: dict[bytes, np.ndarray] = {}
        self._bytes = 0

    def get(self, key: bytes) -> np.ndarray | None:
        while key not in self._entries and self._read_entry():
            pass
        return self._entries.get(key)

    def add(self, key: bytes, values: np.ndarray) -> None:
        if self._bytes < _MAX_BYTES:
            self._keep(key, values)
            content = values.tobytes()
            if self._log:
                with suppress(OSError):  # one write, so that those of two processes never mingle
                    total = _checksum(key, content)
                    self._log.write(_HEADER.pack(key, *values.shape, total) + content)

    def address(self) -> tuple[str, bytes]:
        """Where another process on this machine can open the log, and how the log begins."""
        return f"/proc/{os.getpid()}/fd/{self._log.fileno()}" if self._log else "", self._tag

    def _keep(self, key: bytes, values: np.ndarray) -> None:
        if key not in self._entries:
            self._entries[key] = values
            self._bytes += values.nbytes + _HEADER.size

    def _read_entry(self) -> bool:
        """False at the log's end, and at an entry that is unfinished or damaged."""
        header = os.pread(self._log.fileno(), _HEADER.size, self._read) if self._log else b""
        if not self._log or len(header) < _HEADER.size:
            return False
        key, rows, columns, total = _HEADER.unpack(header)
        size = 4 * rows * columns
        content = os.pread(self._log.fileno(), min(size, _MAX_BYTES), self._read + len(header))
        if len(content) != size or _checksum(key, content) != total:
            return False
        self._keep(key, np.frombuffer(content, dtype=np.float32).reshape(rows, columns))
        self._read += len(header) + size
        return True


def _checksum(key: bytes, content: bytes) -> int:
    return zlib.crc32(content, zlib.crc32(key))


_STORE: list[_Store] = []


def _store() -> _Store:
    if not _STORE:
        log, tag = None, os.urandom(16)
        if hasattr(os, "pread"):
            with suppress(OSError):
                descriptor, name = tempfile.mkstemp(prefix="fedpriv-")
                try:
                    log = io.FileIO(name, "a+")
                finally:
                    os.close(descriptor)
                    Path(name).unlink()
                log.write(tag)
        _STORE.append(_Store(log, tag))
    return _STORE[0]


def _joined(function: str, group: int, address: str, tag: bytes) -> FeatureCache:
    """In a worker that is no fork: share the run's log, if that is on this machine."""
    if address and not _STORE:
        with suppress(OSError):
            # On another machine the address may be that of any file or pipe, so look first.
            if Path(address).readlink().name.startswith("fedpriv-"):
                with io.FileIO(address) as log:
                    is_ours = log.read(len(tag)) == tag
                if is_ours:
                    _STORE.append(_Store(io.FileIO(address, "a+"), tag))
    return FeatureCache(function, group)
