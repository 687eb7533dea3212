"""Find a published file in $FEDPRIV_DATA or the cache, or else download it. Always check it."""

import hashlib
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from fedpriv.data.readers.source import ReadError
from fedpriv.environment import cache_folder

_TIMEOUT_SECONDS = 30


@dataclass(frozen=True, kw_only=True)
class Published:
    name: str
    """The path below a data folder."""
    urls: tuple[str, ...]
    sha256: str
    """Of what `content` returns, so that a copy that was packed differently still passes."""
    served_sha256: str | None = None
    """Of the file as its publisher serves it, which passes too."""
    max_bytes: int
    content: Callable[[Path], bytes] = Path.read_bytes
    unpacked_name: str | None = None
    """Where a data folder may hold it unpacked, if `content` reads that form too."""


def own_copy(*names: str | None) -> Path | None:
    """The first of these that $FEDPRIV_DATA holds."""
    folder = os.environ.get("FEDPRIV_DATA")
    paths = (Path(folder, name).expanduser() for name in names if folder and name)
    return next((path for path in paths if path.exists()), None)


def fetch(file: Published) -> bytes:
    """The file's checked content."""
    if (path := own_copy(file.name, file.unpacked_name)) is not None:
        if (content := _checked(file, path)) is None:
            raise ReadError(
                f"{path} is not the published data: its checksum differs. Replace it, remove it "
                "to have it downloaded, or give your own version as data.path."
            )
        return content
    path = cache_folder() / file.name
    return _checked(file, path) or _download(file, path)


def _checked(file: Published, path: Path) -> bytes | None:
    try:
        content = file.content(path)
    except (FileNotFoundError, ReadError):
        return None
    if hashlib.sha256(content).hexdigest() == file.sha256:
        return content
    is_as_served = (
        path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == file.served_sha256
    )
    return content if is_as_served else None


def _download(file: Published, path: Path) -> bytes:
    from http.client import HTTPException

    from filelock import FileLock

    mirror = os.environ.get("FEDPRIV_MIRROR")
    partial = path.with_name(f".{path.name}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    failures = []
    # The runs of a sweep may all want the file at once; one of them fetches it.
    with FileLock(path.with_name(f".{path.name}.lock")):
        if content := _checked(file, path):
            return content
        for url in [f"{mirror.rstrip('/')}/{file.name}"] if mirror else file.urls:
            print(f"Downloading {url} to {path}", file=sys.stderr, flush=True)
            try:
                with partial.open("wb") as out:
                    out.writelines(_chunks(url, file.max_bytes))
                if content := _checked(file, partial):
                    partial.replace(path)
                    return content
                failures.append(f"{url}: its checksum differs")
            except (OSError, HTTPException, ValueError) as error:
                failures.append(f"{url}: {error}")
            finally:
                partial.unlink(missing_ok=True)
    raise ReadError(
        f"{file.name} is not in $FEDPRIV_DATA or the cache, and the download failed "
        f"({'; '.join(failures)}). Try again, or fetch it elsewhere and save it as {path}."
    )


def _chunks(url: str, max_bytes: int) -> Iterator[bytes]:
    from urllib.request import Request, urlopen

    request = Request(url, headers={"User-Agent": "fedpriv"})
    with urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
        size = 0
        while chunk := response.read(2**20):
            if (size := size + len(chunk)) > max_bytes:
                raise ValueError("it is larger than the published file")
            yield chunk
