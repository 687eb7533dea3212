"""IDX files, the format of MNIST and its relatives."""

import gzip
import math
import re
import struct
import zlib
from pathlib import Path

import numpy as np

from fedpriv.data.readers.arrays import as_features, as_labels
from fedpriv.data.readers.bounds import require_values
from fedpriv.data.readers.source import ReadError, Source

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_FILE = re.compile(r"(train|t10k|test)[-_.](images|labels)[-_.]idx[13][-_.]\w+(\.gz)?$", re.I)


def idx_files(folder: Path) -> dict[tuple[str, str], Path]:
    """The folder's IDX files by (train or test, images or labels)."""
    found: dict[tuple[str, str], Path] = {}
    for path in sorted(folder.iterdir()):
        if not path.name.startswith(".") and path.is_file() and (match := _FILE.search(path.name)):
            role = ("train" if match[1].lower() == "train" else "test", match[2].lower())
            first = found.setdefault(role, path)
            if path.name not in (first.name, f"{first.name}.gz"):
                raise ReadError(f"{folder} has both {first.name} and {path.name}. Keep one.")
    return found


def read_idx_folder(folder: Path) -> Source:
    files = idx_files(folder)
    parts = ["train", "test"] if any(part == "test" for part, _ in files) else ["train"]
    roles = [(part, content) for part in parts for content in ("images", "labels")]
    for part, content in roles:
        if (part, content) not in files:
            example = f"{part}-{content}-idx{3 if content == 'images' else 1}-ubyte"
            raise ReadError(f"{folder} has no {part} {content}. Add a file such as {example}.")
    return idx_source([parse_idx(idx_content(files[role]), files[role]) for role in roles], folder)


def idx_source(arrays: list[np.ndarray], where: object) -> Source:
    """From training images and labels, optionally followed by test images and labels."""
    images, labels = arrays[::2], arrays[1::2]
    for x, y in zip(images, labels, strict=True):
        if y.shape != x.shape[:1] or x.shape[1:] != images[0].shape[1:]:
            raise ReadError(
                f"{where} has images of shape {x.shape} with labels of shape {y.shape}. "
                "Give one label for each image, and images of one size."
            )
    x, is_image = as_features(np.concatenate(images), where)
    return Source(
        x=x,
        labels=as_labels(np.concatenate(labels), len(x), f"the labels of {where}"),
        is_image=is_image,
        is_test=np.arange(len(x)) >= len(images[0]) if len(images) > 1 else None,
    )


def idx_content(path: Path) -> bytes:
    """The file's bytes, unpacked. No more is unpacked than its header announces."""
    with path.open("rb") as file:
        packed = file.read(2) == b"\x1f\x8b"
    try:
        with gzip.open(path) if packed else path.open("rb") as file:
            dtype, shape, offset = _header(file.read(32), path)
        size = offset + math.prod(shape) * dtype.itemsize
        if packed:
            # One call to zlib takes half the time of the gzip module's buffered reads.
            return zlib.decompressobj(wbits=31).decompress(path.read_bytes(), size + 1)
        with path.open("rb") as plain:
            return plain.read(size + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ReadError(f"{path} is damaged ({error}). Fetch it again.") from None


def parse_idx(content: bytes, path: Path) -> np.ndarray:
    dtype, shape, offset = _header(content, path)
    if len(content) != offset + math.prod(shape) * dtype.itemsize:
        raise ReadError(f"{path} is not the size that its header states. Fetch it again.")
    return np.frombuffer(content, dtype, offset=offset).reshape(shape)


def _header(start: bytes, path: Path) -> tuple[np.dtype, tuple[int, ...], int]:
    valid = len(start) >= 4 and start[:2] == b"\0\0" and start[2] in _TYPES and 1 <= start[3] <= 4
    if not valid or len(start) < (offset := 4 + 4 * start[3]):
        raise ReadError(f"{path} is not an IDX file. Fetch it again.")
    shape = struct.unpack(f">{start[3]}I", start[4:offset])
    require_values([max(length, 1) for length in shape], path)
    return np.dtype(_TYPES[start[2]]), shape, offset
